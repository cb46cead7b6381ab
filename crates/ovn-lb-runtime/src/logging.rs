//! Logging in the manner of oslo.log: one line per event, to a file, the system's logs or a standard stream.

mod line;
mod outages;
mod repeats;
mod sink;
mod system;

#[cfg(test)]
mod tests;

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::config::LogConfig;
use line::{Fields, Line};
use outages::Outages;
use repeats::Repeats;
use sink::Sink;
pub use sink::{LogError, Stream};

/// Sets up the process's logging. Lines go to `default_stream` if the configuration names no other place.
///
/// Each line carries the fields `request_id` and `loadbalancer` of the event or of the spans around it.
pub fn init(config: &LogConfig, program: &str, default_stream: Stream) -> Result<(), LogError> {
    let subscriber = subscriber(config, program, default_stream)?;
    tracing::subscriber::set_global_default(subscriber).map_err(|_| LogError::AlreadySet)
}

fn subscriber(config: &LogConfig, program: &str, stream: Stream) -> Result<impl Subscriber + use<>, LogError> {
    let output = Mutex::new((Sink::open(config, program, stream)?, Repeats::default(), Outages::default()));
    let level = if config.debug { Level::DEBUG } else { Level::INFO };
    // Targets match by prefix: these cover our crates and both programs.
    let filter =
        Targets::new().with_default(Level::WARN).with_targets(["ovn_", "ovsdb_", "octavia"].map(|t| (t, level)));
    Ok(tracing_subscriber::registry().with(filter).with(Logger { debug: config.debug, output }))
}

struct Logger {
    debug: bool,
    output: Mutex<(Sink, Repeats, Outages)>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Logger {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        for span in context.event_scope(event).into_iter().flatten() {
            if let Some(outer) = span.extensions().get::<Fields>() {
                fields.inherit(outer);
            }
        }
        let metadata = event.metadata();
        let (sink, repeats, outages) = &mut *self.output.lock().unwrap_or_else(PoisonError::into_inner);
        let mut suppressed = 0;
        let peer = fields.take("peer");
        if !outages.follow(&mut fields, peer.as_deref()) && *metadata.level() <= Level::WARN {
            if *metadata.level() == Level::WARN && !self.debug && outages.explain(peer.as_deref()) {
                return;
            }
            let key = (metadata.callsite(), &fields.message, &fields.extra, &fields.loadbalancer);
            let Some(count) = repeats.admit(key, Instant::now()) else { return };
            suppressed = count;
        }
        let time = jiff::Zoned::now();
        let line = Line { time, level: *metadata.level(), target: metadata.target(), fields, suppressed };
        sink.write(&line);
    }
}
