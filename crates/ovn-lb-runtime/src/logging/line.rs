//! The two forms of a log line.

use std::fmt;

use serde_json::json;
use tracing::Level;
use tracing::field::{Field, Visit};

/// The longest text of one field, in bytes.
const MAX_FIELD: usize = 16 * 1024;

/// The fields of an event or a span.
#[derive(Default)]
pub(super) struct Fields {
    pub message: String,
    pub request_id: Option<String>,
    pub loadbalancer: Option<String>,
    pub extra: Vec<(&'static str, String)>,
}

impl Fields {
    /// Removes a field that is not meant for the reader.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let position = self.extra.iter().position(|(own, _)| *own == name)?;
        Some(self.extra.remove(position).1)
    }

    /// Takes the ids that are still missing from a span further out.
    pub fn inherit(&mut self, outer: &Self) {
        self.request_id = self.request_id.take().or_else(|| outer.request_id.clone());
        self.loadbalancer = self.loadbalancer.take().or_else(|| outer.loadbalancer.clone());
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let text = match value.char_indices().find(|&(at, _)| at >= MAX_FIELD) {
            Some((at, _)) => format!("{}... ({} bytes in all)", &value[..at], value.len()),
            None => value.to_owned(),
        };
        match field.name() {
            "message" => self.message = text,
            "request_id" => self.request_id = Some(text).filter(|id| !id.is_empty()),
            "loadbalancer" => self.loadbalancer = Some(text).filter(|id| !id.is_empty()),
            name => self.extra.push((name, text)),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

pub(super) struct Line<'a> {
    pub time: jiff::Zoned,
    pub level: Level,
    pub target: &'a str,
    pub fields: Fields,
    /// How many identical lines were left out before this one.
    pub suppressed: u64,
}

impl Line<'_> {
    fn level(&self) -> &'static str {
        if self.level == Level::WARN { "WARNING" } else { self.level.as_str() }
    }

    fn time(&self) -> String {
        self.time.strftime("%Y-%m-%d %H:%M:%S%.3f").to_string()
    }

    pub fn text(&self) -> String {
        format!("{} {} {}", self.time(), std::process::id(), self.bare_text())
    }

    /// For a log that adds the time and the process itself.
    pub fn bare_text(&self) -> String {
        let Fields { message, request_id, loadbalancer, extra } = &self.fields;
        let ids = [request_id, loadbalancer].map(|id| id.as_deref().unwrap_or("-")).join(" ");
        let mut text = format!("{} {} [{ids}] {message}", self.level(), self.target);
        text.extend(extra.iter().map(|(name, value)| format!(" {name}={value}")));
        if self.suppressed > 0 {
            text += &format!(" ({} identical messages suppressed)", self.suppressed);
        }
        one_line(&text, |c| c.escape_default().to_string())
    }

    /// The keys are those of oslo.log's JSON, so that existing log pipelines find them.
    pub fn json(&self) -> String {
        let Fields { message, request_id, loadbalancer, extra } = &self.fields;
        let extra: serde_json::Map<_, _> = extra.iter().map(|(name, value)| ((*name).into(), json!(value))).collect();
        let object = json!({
            "asctime": self.time(),
            "created": self.time.timestamp().as_millisecond() as f64 / 1000.0,
            "process": std::process::id(),
            "levelname": self.level(),
            "name": self.target,
            "message": message,
            "context": {"request_id": request_id, "loadbalancer": loadbalancer},
            "extra": extra,
            "suppressed": self.suppressed,
        });
        one_line(&object.to_string(), |c| format!("\\u{:04x}", u32::from(c)))
    }
}

/// Escapes whatever could break the line, drive a terminal or reorder the text, and ends the line.
fn one_line(text: &str, escape: fn(char) -> String) -> String {
    let mut line = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.push_str(&escape(c));
        } else {
            line.push(c);
        }
    }
    line.push('\n');
    line
}
