//! Keeping a job's registration as the supervisor wishes it, through restarts of the agent.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::bail;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::blocking::DISK;
use crate::cli::Exit;
use crate::cli::client::Client;
use crate::cli::locate::Search;
use crate::cli::output::{inert, remark};
use crate::cli::service_args::duration_text;

/// This bounds what a SIGKILL of both our processes leaves. It is longer than the agent takes to answer a request.
pub const LEASE: Duration = Duration::from_secs(7);
const HEARTBEAT_SPACING: Duration = Duration::from_secs(1);
const RETRY_SPACING: Duration = Duration::from_millis(250);
/// The agent answers within 5 s, even while its disk or ZooKeeper does not.
const ANSWER_WITHIN: Duration = Duration::from_secs(6);
/// An agent or a ZooKeeper that is away delays the job's end by this much at most.
const LEAVE_WITHIN: Duration = Duration::from_secs(2);
/// A reader of standard error that has stalled must not cost the lease.
const WARN_WITHIN: Duration = Duration::from_millis(100);

/// What callers should see of the job.
#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    Listed,
    /// The program is stopped, as by Ctrl-Z. The kernel still accepts connections for it, so a check would pass.
    Disabled,
    /// No other wish follows this one.
    Gone,
}

/// What the agent is known to have.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Absent,
    /// A request may or may not have taken effect.
    Unsure,
    /// It has the registration, but keeps it out of ZooKeeper.
    Reserved,
    /// It also has the operator's weight again.
    Weighted,
    /// It also has the operator's drain again.
    Drained,
    Published(Wish),
}

/// One request to the agent.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// It registers the job as drained. That shows any refusal, and sends no caller to the job.
    Reserve,
    RestoreWeight,
    RestoreDrain,
    Publish(Wish),
    Heartbeat,
    Remove,
}

/// Why a request has no result.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0:#}")]
    NotSent(anyhow::Error),
    #[error("{0:#}")]
    Unanswered(anyhow::Error),
    #[error("{0:#}")]
    Refused(anyhow::Error),
    #[error("the agent does not know the job")]
    Forgotten,
}

/// One job's registration, with what is known of it.
pub struct Registration {
    search: Arc<Search>,
    id: String,
    /// The body of the PUT.
    request: Value,
    stage: Stage,
    /// The drain that the agent last showed, or null. It is set again if the agent forgets the job.
    drain: Value,
    /// The same for an override of its weight.
    weight_override: Value,
    /// The trouble that the user was last told of.
    warning: Option<String>,
}

/// The supervisor's side of a registration that a task keeps.
pub struct Handle {
    wish: watch::Sender<Wish>,
    /// Whether a request may have reached an agent. The channel closes once the registration is gone.
    was_sent: watch::Receiver<bool>,
}

impl Handle {
    pub fn wish(&self, wish: Wish) {
        self.wish.send_replace(wish);
    }

    /// Waits a bounded time for the job to be out of ZooKeeper. The task goes on trying after that.
    pub async fn leave(&self) {
        self.wish(Wish::Gone);
        let mut channel = self.was_sent.clone();
        _ = timeout(LEAVE_WITHIN, channel.wait_for(|_| false)).await;
    }

    pub fn was_ever_sent(&self) -> bool {
        *self.was_sent.borrow()
    }
}

/// Gives the request that brings the agent closer to the wish, or `None` once nothing is left to do.
fn next_step(stage: Stage, wish: Wish, has_override: bool, has_drain: bool) -> Option<Step> {
    let step = match (stage, wish) {
        (Stage::Absent, Wish::Gone) => return None,
        (_, Wish::Gone) => Step::Remove,
        (Stage::Absent | Stage::Unsure, _) => Step::Reserve,
        (Stage::Reserved, _) if has_override => Step::RestoreWeight,
        (Stage::Reserved | Stage::Weighted, _) if has_drain => Step::RestoreDrain,
        (Stage::Published(published), _) if published == wish => Step::Heartbeat,
        _ => Step::Publish(wish),
    };
    Some(step)
}

fn stage_after(stage: Stage, step: Step, outcome: &Result<Value, Failure>) -> Stage {
    match (step, outcome) {
        (_, Err(Failure::Forgotten)) | (Step::Remove, Ok(_) | Err(Failure::Refused(_))) => Stage::Absent,
        (Step::Reserve, Ok(_)) => Stage::Reserved,
        // The registries may have changed to ones without weights, which must not keep the job out.
        (Step::RestoreWeight, Ok(_) | Err(Failure::Refused(_))) => Stage::Weighted,
        (Step::RestoreDrain, Ok(_)) => Stage::Drained,
        (Step::Publish(wish), Ok(_)) => Stage::Published(wish),
        (Step::Reserve | Step::Publish(_), Err(Failure::Unanswered(_))) => Stage::Unsure,
        _ => stage,
    }
}

impl Registration {
    pub fn new(search: Search, id: String, request: Value) -> Self {
        Self {
            search: Arc::new(search),
            id,
            request,
            stage: Stage::Absent,
            drain: Value::Null,
            weight_override: Value::Null,
            warning: None,
        }
    }

    /// Fails if the agent refuses the job. An agent that is not there yet is no error, since a sidecar may start later.
    pub async fn reserve(&mut self) -> anyhow::Result<()> {
        let mut outcome = self.until_id_is_free().await?;
        if outcome.is_ok() {
            // The caller may drop this future while the request is under way.
            self.stage = Stage::Unsure;
            outcome = self.perform(Step::Reserve).await;
            self.stage = stage_after(Stage::Absent, Step::Reserve, &outcome);
        }
        match outcome {
            Err(Failure::Refused(error)) => return Err(error),
            Err(failure) => self.warn(Step::Reserve, &failure.to_string()).await,
            Ok(_) => {}
        }
        Ok(())
    }

    /// Waits out the lease of a killed job with our id, and fails if the holder lives. The inner result is the agent's.
    async fn until_id_is_free(&self) -> anyhow::Result<Result<Value, Failure>> {
        let deadline = Instant::now() + LEASE + HEARTBEAT_SPACING;
        loop {
            match self.send(Method::GET, None, None).await {
                Ok(holder) if holder["source"] == "runtime" => {}
                Err(Failure::Forgotten) => return Ok(Ok(Value::Null)),
                other => return Ok(other),
            }
            if Instant::now() >= deadline {
                bail!("another registration has the id {:?}; choose another --id, or leave it out", self.id);
            }
            sleep(RETRY_SPACING).await;
        }
    }

    /// Starts the task that keeps the registration.
    pub fn keep(self, wish: Wish) -> Handle {
        let (wish, wishes) = watch::channel(wish);
        let (set_was_sent, was_sent) = watch::channel(self.stage != Stage::Absent);
        tokio::spawn(self.follow(wishes, set_was_sent));
        Handle { wish, was_sent }
    }

    async fn follow(mut self, mut wishes: watch::Receiver<Wish>, was_sent: watch::Sender<bool>) {
        loop {
            let wish = *wishes.borrow_and_update();
            let has_override = self.weight_override.is_object();
            let Some(step) = next_step(self.stage, wish, has_override, self.drain.is_object()) else { return };
            let outcome = self.perform_or_yield(step, wishes.clone()).await;
            self.stage = stage_after(self.stage, step, &outcome);
            if self.stage != Stage::Absent {
                was_sent.send_replace(true);
            }
            let pause = self.note(step, outcome).await;
            if !pause.is_zero()
                && let Ok(Err(_closed)) = timeout(pause, wishes.changed()).await
            {
                return;
            }
        }
    }

    /// A removal does not wait for a slow request. That request may still arrive after it, so the removal is repeated
    /// as the next step, as soon as the request has ended.
    async fn perform_or_yield(&self, step: Step, mut wishes: watch::Receiver<Wish>) -> Result<Value, Failure> {
        let mut request = std::pin::pin!(self.perform(step));
        let remove_meanwhile = async {
            _ = wishes.wait_for(|wish| *wish == Wish::Gone).await;
            _ = self.perform(Step::Remove).await;
        };
        tokio::select! {
            outcome = &mut request => outcome,
            () = remove_meanwhile, if step != Step::Remove => request.await,
        }
    }

    /// Takes in what a request has shown, and gives the pause before the next.
    async fn note(&mut self, step: Step, outcome: Result<Value, Failure>) -> Duration {
        match outcome {
            Ok(mut service) if matches!(step, Step::Publish(_) | Step::Heartbeat) && service.is_object() => {
                self.drain = service["drain"].take();
                self.weight_override = service["weight_override"].take();
                match service["registration"]["error"].as_str() {
                    Some(refusal) => self.warn(step, refusal).await,
                    None => self.warning = None,
                }
                if step == Step::Heartbeat { HEARTBEAT_SPACING } else { Duration::ZERO }
            }
            Ok(_) if step == Step::Heartbeat => HEARTBEAT_SPACING,
            Ok(_) => Duration::ZERO,
            Err(Failure::Forgotten) if matches!(step, Step::Heartbeat | Step::Remove) => Duration::ZERO,
            // A removal has overtaken the request, or the listener has vanished during it.
            Err(Failure::Forgotten) if step != Step::Reserve => RETRY_SPACING,
            Err(failure) => {
                self.warn(step, &failure.to_string()).await;
                if matches!(failure, Failure::Refused(_)) { HEARTBEAT_SPACING } else { RETRY_SPACING }
            }
        }
    }

    /// Tells the user, but not of the same trouble twice in a row.
    async fn warn(&mut self, step: Step, trouble: &str) {
        if self.warning.as_deref() == Some(trouble) {
            return;
        }
        self.warning = Some(trouble.into());
        let id = &self.id;
        let trouble = inert(trouble);
        let line = match step {
            Step::Remove => format!("warning: zoocar cannot deregister {id}, so its lease has to end it: {trouble}"),
            _ => format!("warning: zoocar cannot register {id}, and keeps trying: {trouble}"),
        };
        _ = timeout(WARN_WITHIN, DISK.run(|| remark(line))).await;
    }

    async fn perform(&self, step: Step) -> Result<Value, Failure> {
        let mut request = self.request.clone();
        match step {
            Step::Reserve => request["drained"] = true.into(),
            Step::Publish(wish) => request["enabled"] = (wish == Wish::Listed).into(),
            Step::RestoreWeight => return self.restore("weight", &self.weight_override).await,
            Step::RestoreDrain => return self.restore("drain", &self.drain).await,
            Step::Heartbeat => return self.send(Method::PUT, Some("heartbeat"), None).await,
            Step::Remove => return self.send(Method::DELETE, None, None).await,
        }
        self.send(Method::PUT, None, Some(&request)).await
    }

    async fn restore(&self, route: &str, order: &Value) -> Result<Value, Failure> {
        match order_request(order, SystemTime::now()) {
            Some(request) => self.send(Method::PUT, Some(route), Some(&request)).await,
            None => Ok(Value::Null),
        }
    }

    /// Each request finds the agent anew, and has a connection of its own, so that idle jobs hold none of the agent's.
    async fn send(&self, method: Method, action: Option<&str>, body: Option<&Value>) -> Result<Value, Failure> {
        let mut path = vec!["v1", "local", &self.id];
        path.extend(action);
        let exchange = async {
            let client = self.connect().await?;
            let outcome = ask(&client, method.clone(), &path, body).await;
            // An agent that is starting binds its listener before its control socket, which may admit us.
            if matches!(outcome, Err(Failure::Refused(_)))
                && let Ok(other) = self.connect().await
                && other.address != client.address
            {
                return ask(&other, method, &path, body).await;
            }
            outcome
        };
        let too_slow = |_| Failure::Unanswered(Exit::NoAgent.because("the agent does not answer"));
        timeout(ANSWER_WITHIN, exchange).await.map_err(too_slow)?
    }

    async fn connect(&self) -> Result<Client, Failure> {
        let search = self.search.clone();
        match DISK.run(move || search.first_alive()).await {
            Ok(address) => Client::new(address).map_err(Failure::NotSent),
            Err(absence) if absence.is_final => Err(Failure::Refused(absence.into_error())),
            Err(absence) => Err(Failure::NotSent(absence.into_error())),
        }
    }
}

/// A change that the agent has made, but not yet written to its disk or to ZooKeeper, gives null.
async fn ask(client: &Client, method: Method, path: &[&str], body: Option<&Value>) -> Result<Value, Failure> {
    let (status, reply) = client.exchange(method, path, body).await.map_err(Failure::Unanswered)?;
    match status {
        StatusCode::OK if reply["id"].is_string() => Ok(reply),
        StatusCode::NO_CONTENT | StatusCode::GATEWAY_TIMEOUT | StatusCode::INSUFFICIENT_STORAGE => Ok(Value::Null),
        _ => {
            let error = client.refusal(status, &reply);
            Err(match Exit::of(&error) {
                Exit::Missing => Failure::Forgotten,
                Exit::CannotKnow => Failure::NotSent(error),
                Exit::Failed | Exit::NoAgent => Failure::Refused(error),
            })
        }
    }
}

/// Gives the body that sets a drain or a weight again, as the status showed it, unless it has run out.
fn order_request(order: &Value, now: SystemTime) -> Option<Value> {
    let mut request = json!({ "reason": order["reason"] });
    if let Some(weight) = order.get("weight") {
        request["weight"] = weight.clone();
    }
    if let Some(until) = order["until"].as_str() {
        let left = humantime::parse_rfc3339(until).ok()?.duration_since(now).ok()?;
        request["expires_in"] = duration_text(left).into();
    }
    Some(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_is_set_again_for_the_time_that_it_has_left() {
        let now = humantime::parse_rfc3339("2027-01-01T00:00:00Z").unwrap();
        let again = |until: Option<&str>| order_request(&json!({ "reason": "why", "until": until }), now);
        assert_eq!(again(None), Some(json!({ "reason": "why" })));
        assert_eq!(again(Some("2027-01-01T00:02:00Z")), Some(json!({ "reason": "why", "expires_in": "2m" })));
        assert_eq!(again(Some("2026-12-31T23:59:59Z")), None);
    }
}
