//! Calls to a legacy server that are kept open while a modern client goes to find the answers.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::relay::Route;
use super::roots::{self, Roots};
use super::{Caller, lock, random_token};
use crate::mcp::connection::{Call, Owner};
use crate::mcp::message::{Fields, Outcome, RpcError, quote};
use crate::mcp::protocol::capability_for;

const MAX_HELD: usize = 1024;
/// Time for a person to fill in a form.
const HOLD_TIME: Duration = Duration::from_secs(15 * 60);

/// Who may resume a call, and with which request.
#[derive(PartialEq)]
pub struct Claim {
    pub owner: Owner,
    pub request: String,
}

pub struct HeldCall {
    pub call: Call,
    pub route: Route,
    pub claim: Claim,
    pub questions: Vec<Question>,
}

/// A request of the server's, which has no answer yet.
pub struct Question {
    pub id: String,
    pub method: String,
    pub params: String,
}

impl Question {
    /// Its key in `inputRequests` and `inputResponses`.
    fn key(&self) -> String {
        format!(
            "{}-{}",
            capability_for(&self.method),
            self.id.trim_matches('"')
        )
    }
}

/// By a token that nobody can guess, and with the time at which each was held.
#[derive(Default)]
pub struct HeldCalls(Mutex<HashMap<String, (HeldCall, Instant)>>);

impl HeldCalls {
    /// Keeps the call, and returns the result that asks its questions. Its state is good for one use.
    pub fn hold(&self, held: HeldCall) -> Outcome {
        let mut calls = lock(&self.0);
        if calls.len() >= MAX_HELD {
            return Err(RpcError::internal("too many calls are waiting for input"));
        }
        let mut requests = Vec::new();
        for question in &held.questions {
            requests.push(format!(
                r#"{}:{{"method":{},"params":{}}}"#,
                quote(&question.key()),
                quote(&question.method),
                question.params
            ));
        }
        let token = random_token();
        let result = format!(
            r#"{{"resultType":"input_required","inputRequests":{{{}}},"requestState":"{token}"}}"#,
            requests.join(",")
        );
        held.call.set_parked(true);
        calls.insert(token, (held, Instant::now()));
        Ok(result)
    }

    /// Delivers the answers among `params`. Questions without one stay open, and are asked again.
    pub fn resume(
        &self,
        caller: &Caller,
        token: &str,
        claim: &Claim,
        params: &Fields,
    ) -> Result<HeldCall, RpcError> {
        let mut calls = lock(&self.0);
        let is_claimed = calls
            .get(token)
            .is_some_and(|(held, _)| held.claim == *claim);
        let Some((mut held, _)) = is_claimed.then(|| calls.remove(token)).flatten() else {
            return Err(RpcError::invalid_params(
                "`requestState` is not valid, or has expired",
            ));
        };
        held.call.set_parked(false);
        let answers = params.object("inputResponses");
        for question in std::mem::take(&mut held.questions) {
            let Some(answer) = answers
                .raw(&question.key())
                .filter(|answer| answer.starts_with('{'))
            else {
                held.questions.push(question);
                continue;
            };
            if question.method == roots::METHOD {
                let roots = Roots::from_result(answer);
                let mut state = lock(&held.route.instance.roots);
                state.give(&roots);
                state.note_told(&roots);
                caller.session.remember_roots(roots);
            }
            held.call
                .connection
                .respond(&question.id, &Ok(answer.to_owned()));
        }
        Ok(held)
    }

    /// Cancels the calls whose clients never came back.
    pub fn drop_expired(&self) {
        lock(&self.0).retain(|_, (_, since)| since.elapsed() < HOLD_TIME);
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}
