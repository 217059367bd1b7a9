//! The expansion of `${VAR}` and `${VAR:-default}`.

/// What variables may add to one value.
const MAX_VALUE_GROWTH: usize = 256 << 10;
/// What variables, and values that every service inherits, may add to the whole file.
pub const MAX_FILE_GROWTH: usize = 8 << 20;

/// Gives the value of a variable, if it is set.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Why a value cannot be expanded. No message holds a variable's value, which may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ExpansionError {
    #[error("`${{` has no closing `}}`; write `$${{` for a literal `${{`")]
    Unclosed,
    #[error("a variable is written ${{NAME}} or ${{NAME:-default}}; write `$${{` for a literal `${{`")]
    InvalidName,
    #[error("the default of {0} cannot hold another variable")]
    NestedDefault(String),
    #[error("the variable {0} is not set; set it, or give a default: ${{{0}:-value}}")]
    Unset(String),
    #[error("variables add more than the limit of {} KiB to this value", MAX_VALUE_GROWTH >> 10)]
    ValueTooLarge,
    #[error("variables and inherited values add more than the limit of {} MiB to this file", MAX_FILE_GROWTH >> 20)]
    FileTooLarge,
}

/// Replaces each variable once, so a value that holds `${` stays as it is. `$${` gives a literal `${`.
pub fn expand(text: &str, variables: Variables) -> Result<String, ExpansionError> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.push_str(before);
            expanded.push_str("${");
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or(ExpansionError::Unclosed)?;
        expanded.push_str(before);
        expanded.push_str(&value_of(reference, variables)?);
        if expanded.len() > text.len() + MAX_VALUE_GROWTH {
            return Err(ExpansionError::ValueTooLarge);
        }
        rest = after;
    }
    expanded.push_str(rest);
    Ok(expanded)
}

/// `reference` is what stands between the braces. As in a shell, a default also replaces an empty value.
fn value_of(reference: &str, variables: Variables) -> Result<String, ExpansionError> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(ExpansionError::InvalidName);
    }
    if default.is_some_and(|default| default.contains("${")) {
        return Err(ExpansionError::NestedDefault(name.into()));
    }
    match (variables(name), default) {
        (Some(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.into()),
        (None, None) => Err(ExpansionError::Unset(name.into())),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::expand;

    fn variables(name: &str) -> Option<String> {
        match name {
            "A" => Some("1".into()),
            "EMPTY" => Some(String::new()),
            "NESTED" => Some("${A}".into()),
            _ => None,
        }
    }

    #[test]
    fn expands_once_with_defaults_and_escapes() {
        for (text, expected) in [
            ("x${A}y${A}", "x1y1"),
            ("${B:-d:e}", "d:e"),
            ("${EMPTY:-d}", "d"),
            ("${EMPTY}", ""),
            ("${NESTED}", "${A}"),
            ("$${A} $A $$", "${A} $A $$"),
        ] {
            assert_eq!(expand(text, &variables).unwrap(), expected);
        }
        for text in ["${B}", "${A", "${}", "${A-x}", "${B:-${A}}"] {
            assert!(expand(text, &variables).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn escaped_text_comes_back_unchanged(text in "[a${}:é-]{0,12}") {
            prop_assert_eq!(expand(&text.replace("${", "$${"), &variables).unwrap(), text);
        }
    }
}
