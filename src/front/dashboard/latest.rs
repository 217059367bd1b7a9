//! Sending a part of an update only when it has changed.

use serde::Serialize;

use crate::model::Json;

/// The version of one part that a page was sent last.
#[derive(Default)]
pub struct Latest(Option<Json>);

impl Latest {
    /// Gives the value to send, and takes it as sent. It gives `None` if the page has that value.
    pub fn if_changed(&mut self, value: &impl Serialize) -> Option<Json> {
        let json = Some(Json::of(value));
        if json == self.0 {
            return None;
        }
        self.0.clone_from(&json);
        json
    }
}
