//! Legacy clients' sessions. Few clients ever end theirs, so the longest unused one makes room.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::gateway::{Session, lock, random_token};

const MAX_SESSIONS: usize = 1024;

struct Open {
    session: Arc<Session>,
    subject: String,
    used: Instant,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Open>>);

impl Sessions {
    /// The new id; `None` when every session is in use.
    pub fn open(&self, session: Arc<Session>, subject: &str) -> Option<String> {
        let mut sessions = lock(&self.0);
        if sessions.len() >= MAX_SESSIONS {
            let oldest = sessions
                .iter()
                .filter(|(_, open)| !open.session.is_busy() && !open.session.is_listening())
                .min_by_key(|(_, open)| open.used)?
                .0
                .clone();
            sessions.remove(&oldest)?.session.close();
        }
        let id = random_token();
        sessions.insert(
            id.clone(),
            Open {
                session,
                subject: subject.to_owned(),
                used: Instant::now(),
            },
        );
        Some(id)
    }

    /// A session is good only for the subject that opened it.
    pub fn find(&self, id: &str, subject: &str) -> Option<Arc<Session>> {
        let mut sessions = lock(&self.0);
        let open = sessions
            .get_mut(id)
            .filter(|open| open.subject == subject)?;
        open.used = Instant::now();
        Some(open.session.clone())
    }

    pub fn end(&self, id: &str) {
        lock(&self.0)
            .remove(id)
            .inspect(|open| open.session.close());
    }
}
