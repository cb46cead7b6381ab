//! Keeps the list of meters, and has their reports counted.

use std::sync::Arc;
use std::time::Duration;

use ovn_lb_runtime::errors::Setback;

use super::task::{Next, Task};
use crate::agent::Agent;
use crate::statistics::Books;

pub(super) struct ReviewMeters<'a>(pub &'a Books);

impl Task for ReviewMeters<'_> {
    const PERIOD: Duration = Duration::from_secs(2);

    fn name(&self) -> &'static str {
        "review_meters"
    }

    fn complaint(&self) -> String {
        "cannot record which meters report".into()
    }

    async fn run(&mut self, _: &Agent) -> Result<Next, Setback> {
        self.0.review_meters().await?;
        Ok(Next::AfterPeriod)
    }
}

pub(super) struct CountTraffic(pub Arc<Books>);

impl Task for CountTraffic {
    const PERIOD: Duration = Duration::from_secs(10);

    fn name(&self) -> &'static str {
        "count_traffic"
    }

    fn complaint(&self) -> String {
        "cannot add to the statistics yet".into()
    }

    async fn run(&mut self, _: &Agent) -> Result<Next, Setback> {
        // In a task of its own, which the end of the term does not stop between Northbound and Octavia.
        let books = self.0.clone();
        let posted = tokio::spawn(async move { books.post().await }).await;
        posted.map_err(|error| Setback::Refusal(error.to_string()))??;
        Ok(Next::AfterPeriod)
    }
}
