//! Checking the names that users give, and suggesting the ones that they meant.

const MAX_NAME_BYTES: usize = 255;
/// A candidate is suggested only if its Jaro-Winkler similarity is above this.
const MIN_SIMILARITY: f64 = 0.8;

/// Why a text cannot be a znode's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NodeNameError {
    #[error("a znode name cannot contain {0:?}")]
    Character(char),
    #[error("{0:?} cannot be a znode name")]
    Reserved(String),
    #[error("the limit is {MAX_NAME_BYTES} bytes")]
    TooLong,
}

/// Checks that `text` can be one znode's name for every ZooKeeper client.
pub fn check_node_name(text: &str) -> Result<(), NodeNameError> {
    if let Some(refused) = text.chars().find(|c| is_refused_in_name(*c)) {
        return Err(NodeNameError::Character(refused));
    }
    if matches!(text, "" | "." | "..") {
        return Err(NodeNameError::Reserved(text.into()));
    }
    if text.len() > MAX_NAME_BYTES {
        return Err(NodeNameError::TooLong);
    }
    Ok(())
}

/// Java's client also refuses the private-use area, the specials and all that needs a surrogate pair.
fn is_refused_in_name(c: char) -> bool {
    c.is_control() || matches!(c, '/' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

/// The candidate that `typed` most likely meant, if any is close.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&typed, candidate), candidate));
    let close = scored.filter(|(similarity, _)| *similarity > MIN_SIMILARITY);
    let (_, best) = close.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(best)
}
