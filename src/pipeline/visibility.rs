//! The task that asks one server, the primary or a read replica, which commits its readers can see.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;

use super::tasks::Inputs;
use crate::engine::{Input, PRIMARY, Probed, Question};
use crate::error::{Error, Result};
use crate::jobs::Context;
use crate::mysql::{Connection, Endpoint, visibility};

pub async fn serve(
    context: Rc<Context>,
    server: usize,
    mut questions: UnboundedReceiver<Option<Box<Question>>>,
    inputs: Inputs,
) {
    let settings = &context.settings;
    let endpoint = if server == PRIMARY { &settings.mysql } else { &settings.replicas[server - 1] };
    let mut kept = None;
    while let Some(question) = questions.recv().await {
        let result = match ask(&context, server, endpoint, &mut kept, question).await {
            Err(error) if server != PRIMARY => {
                Err(Error::mysql(format!("replica {}: {error}", endpoint.host_and_port)))
            }
            result => result,
        };
        inputs.send(Input::Probed { server, result });
    }
}

/// `kept` is a connection that has not failed, and the time of a round trip on it.
async fn ask(
    context: &Context,
    server: usize,
    endpoint: &Endpoint,
    kept: &mut Option<(Connection, Duration)>,
    question: Option<Box<Question>>,
) -> Result<Probed> {
    let (mut mysql, round_trip) = match kept.take() {
        Some(kept) => kept,
        None => connect(endpoint).await?,
    };
    let began = Instant::now();
    let mut visible = match question.as_deref() {
        _ if server != PRIMARY => {
            let primary = context.queries.server.borrow().clone().unwrap_or(mysql.server.clone());
            Some(visibility::on_replica(&mut mysql, &primary).await?)
        }
        Some(Question { visible, oldest, newest, log_end }) if mysql.server.id == newest.point.server => {
            let mut visible = visible.clone();
            visibility::on_primary(&mut mysql, &mut visible, oldest, newest, log_end).await?;
            Some(visible)
        }
        Some(_) => return Err(Error::another_server()),
        None => mysql.run("DO 0").await.map(|()| None)?,
    };
    match (&mut visible, question) {
        (Some(visible), Some(question)) => visible.pass_renamed_log(&question.oldest.point, &question.log_end),
        _ => visible = None,
    }
    *kept = Some((mysql, round_trip));
    Ok(Probed { visible: visible.map(Box::new), cost: began.elapsed().saturating_sub(round_trip) })
}

async fn connect(endpoint: &Endpoint) -> Result<(Connection, Duration)> {
    let mut mysql = Connection::open(endpoint).await?;
    let began = Instant::now();
    mysql.run("DO 0").await?;
    Ok((mysql, began.elapsed()))
}
