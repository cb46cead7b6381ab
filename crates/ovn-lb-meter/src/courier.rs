//! Takes a message to whichever agent leads.

use std::io::{self, ErrorKind};
use std::time::Duration;

use ovn_lb_core::statistics::{Destination, Message, Meter, Receipt, Report};
use ovn_lb_runtime::config::MeterConfig;
use ovn_lb_runtime::program::unix_millis;
use ovn_lb_runtime::sealed::{self, Key, Purpose};
use tokio::net::TcpStream;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Courier {
    meter: Meter,
    keys: Vec<Key>,
    /// The one that led last comes first.
    agents: Vec<String>,
    sent_at: u64,
}

impl Courier {
    pub fn new(meter: Meter, config: &MeterConfig) -> Self {
        Self { meter, keys: config.keys.clone(), agents: config.agents.clone(), sent_at: 0 }
    }

    /// Returns the number up to which reports have been counted, or what each agent answered.
    pub async fn send(
        &mut self,
        report: Option<Report>,
        active: Option<Vec<(Destination, u32)>>,
    ) -> Result<u64, String> {
        self.sent_at = unix_millis().max(self.sent_at + 1);
        let message = Message { meter: self.meter.clone(), sent_at: self.sent_at, report, active };
        let (body, mut answers) = (serde_json::to_vec(&message).map_err(|error| error.to_string())?, Vec::new());
        for (position, agent) in self.agents.iter().enumerate() {
            let answer = match timeout(TIMEOUT, exchange(agent, &self.keys, &body)).await {
                Ok(Ok(Receipt::CountedUpTo(number))) => {
                    self.agents.rotate_left(position);
                    return Ok(number);
                }
                Ok(Ok(Receipt::NotLeading)) => "it does not lead".into(),
                Ok(Ok(Receipt::Untimely)) => {
                    self.sent_at = 0;
                    "its clock and this host's are more than ten minutes apart".into()
                }
                Ok(Err(error)) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                    "it hung up, as it does when it lacks the first of this meter's [ovn] meter_keys".into()
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("no answer in {TIMEOUT:?}"),
            };
            answers.push(format!("{agent}: {answer}"));
        }
        Err(answers.join("; "))
    }
}

async fn exchange(agent: &str, keys: &[Key], body: &[u8]) -> io::Result<Receipt> {
    let key = keys.first().ok_or(ErrorKind::InvalidInput)?;
    let mut stream = TcpStream::connect(agent).await?;
    let signature = key.send(&mut stream, Purpose::Message, body).await?;
    Ok(serde_json::from_slice(&sealed::receive(&mut stream, Purpose::Receipt(&signature), keys).await?.body)?)
}
