//! How a node carries an instance's extensions: as JSON text under a metadata key, since no layout has another place.

use crate::model::{Instance, Json};

/// Each extension's name, and the metadata key that holds it in a node.
const KEYS: [(&str, &str); 1] = [("eureka", "eureka.instance")];

/// Moves the extensions out of a decoded instance's metadata, which leaves only the app's own keys there.
///
/// A value that is not a JSON object is taken for the app's own.
pub fn separate(instance: &mut Instance) {
    for (name, key) in KEYS {
        if let Some(object) = instance.metadata.get(key).and_then(crate::json::parse_object) {
            instance.extensions.insert(name, Json::of(&object));
            instance.metadata = instance.metadata.without(key);
        }
    }
}
