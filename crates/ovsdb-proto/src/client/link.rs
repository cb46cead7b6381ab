//! The task that reads, writes and probes one connection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::codec::Decoder;
use tokio_util::task::AbortOnDropHandle;

use super::codec::Codec;
use super::message::{self, Message};
use super::probe::{Alarm, Pace, Probe};
use super::transport::Stream;
use super::{BIG_FRAME, ClientConfig, Fault};

const READ_SIZE: usize = 64 << 10;
/// How many bytes may wait for a busy replica. Beyond that reading stops, and the server merges its updates.
const BACKLOG: u32 = 64 << 20;
/// How many probes and answers may wait for a server that does not read. More would tell it nothing.
const ECHO_BACKLOG: usize = 64;

enum Incoming {
    Parsed(Result<Message, Fault>),
    Parsing(JoinHandle<Result<Message, Fault>>),
}

type Queued = (Incoming, Option<OwnedSemaphorePermit>);

/// The session's end of a connection. Dropping it hangs up.
pub(super) struct Link {
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    incoming: mpsc::UnboundedReceiver<Queued>,
    /// Kept here so that a cancelled `receive` does not lose it.
    parsing: Option<JoinHandle<Result<Message, Fault>>>,
    pace: watch::Sender<Pace>,
    last_id: u64,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    pub(super) fn spawn(stream: Box<dyn Stream>, config: &ClientConfig) -> Self {
        let (outgoing, to_write) = mpsc::unbounded_channel();
        let (echoes, echoes_to_write) = mpsc::channel(ECHO_BACKLOG);
        let (received, incoming) = mpsc::unbounded_channel();
        let pace = watch::Sender::new(Pace::Patient);
        let mut reader = Reader {
            codec: Codec::new(config.max_frame),
            probe: Probe::new(config.probe_interval, now()),
            pace: pace.subscribe(),
            backlog: Arc::new(Semaphore::new(BACKLOG as usize)),
            echoes,
            received,
        };
        let task = tokio::spawn(async move {
            // The server does not read while it has output for us, so neither direction may wait for the other.
            let (input, output) = tokio::io::split(stream);
            let Err(fault) = tokio::select! {
                result = reader.run(input) => result,
                result = write(output, to_write, echoes_to_write) => result,
            };
            // In line behind what has arrived, which may include the reply to a transaction.
            let _ = reader.received.send((Incoming::Parsed(Err(fault)), None));
        });
        Self { outgoing, incoming, parsing: None, pace, last_id: 0, _task: AbortOnDropHandle::new(task) }
    }

    /// Queues a request and returns its id, or `None` if the connection has ended; `receive` will say why.
    pub(super) fn request(&mut self, method: &str, params: &str) -> Option<u64> {
        self.last_id += 1;
        self.outgoing.send(message::request(self.last_id, method, params)).ok().map(|()| self.last_id)
    }

    /// The next message, in the server's order. Cancel-safe.
    pub(super) async fn receive(&mut self) -> Result<Message, Fault> {
        let parsing = match &mut self.parsing {
            Some(parsing) => parsing,
            none => match self.incoming.recv().await.ok_or_else(closed)?.0 {
                Incoming::Parsed(result) => return result,
                Incoming::Parsing(parsing) => none.insert(parsing),
            },
        };
        let result = parsing.await;
        self.parsing = None;
        result.map_err(Fault::new)?
    }

    pub(super) fn set_pace(&self, pace: Pace) {
        self.pace.send_if_modified(|current| std::mem::replace(current, pace) != pace);
    }
}

struct Reader {
    codec: Codec,
    probe: Probe,
    pace: watch::Receiver<Pace>,
    backlog: Arc<Semaphore>,
    echoes: mpsc::Sender<Vec<u8>>,
    received: mpsc::UnboundedSender<Queued>,
}

impl Reader {
    async fn run(&mut self, mut input: impl AsyncRead + Unpin) -> Result<Infallible, Fault> {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(READ_SIZE);
            tokio::select! {
                // Reading comes first: if this process was held up, the server's answer is already waiting.
                biased;
                count = input.read_buf(&mut buffer) => {
                    if count.map_err(lost)? == 0 {
                        return Err(closed());
                    }
                    while let Some(frame) = self.codec.decode(&mut buffer).map_err(Fault::new)? {
                        self.deliver(frame).await?;
                    }
                    self.probe.heard(now());
                }
                Ok(()) = self.pace.changed() => self.probe.set_pace(*self.pace.borrow_and_update(), now()),
                () = sleep_until(self.probe.deadline()) => match self.probe.poll(now()) {
                    Some(Alarm::SendProbe) => drop(self.echoes.try_send(message::PROBE.to_vec())),
                    Some(Alarm::GiveUp) => return Err(Fault::new("the server does not answer probes")),
                    None => {}
                },
            }
        }
    }

    async fn deliver(&mut self, frame: Bytes) -> Result<(), Fault> {
        // The floor stands for a message's overhead; the ceiling leaves room for probes behind a huge frame.
        let weight = u32::try_from(frame.len()).unwrap_or(u32::MAX).clamp(256, BACKLOG / 2);
        let incoming = if frame.len() >= BIG_FRAME {
            Incoming::Parsing(spawn_blocking(move || Message::parse(&frame)))
        } else {
            match Message::parse(&frame)? {
                Message::Echo(answer) => {
                    let _ = self.echoes.try_send(answer);
                    return Ok(());
                }
                Message::Other => return Ok(()),
                message => Incoming::Parsed(Ok(message)),
            }
        };
        let permit = Arc::clone(&self.backlog).acquire_many_owned(weight).await.ok();
        self.received.send((incoming, permit)).map_err(|_| closed())
    }
}

async fn write(
    mut output: impl AsyncWrite + Unpin,
    mut requests: mpsc::UnboundedReceiver<Vec<u8>>,
    mut echoes: mpsc::Receiver<Vec<u8>>,
) -> Result<Infallible, Fault> {
    loop {
        let bytes = tokio::select! {
            biased;
            bytes = echoes.recv() => bytes,
            bytes = requests.recv() => bytes,
        };
        output.write_all(&bytes.ok_or_else(closed)?).await.map_err(lost)?;
        output.flush().await.map_err(lost)?;
    }
}

fn closed() -> Fault {
    Fault::new("the server closed the connection")
}

fn lost(error: io::Error) -> Fault {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    // Which of these a hang-up gives is chance, and one fault should have one wording.
    if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) { closed() } else { Fault::new(error) }
}

/// The runtime's clock, which tests can pause.
pub(super) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub(super) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
