//! Faults in a set of subjects that changes, such as the files of a directory.

use std::collections::BTreeMap;

use super::{Affected, Indicator, Kind};

/// What is wrong with one subject, in the terms of [`Indicator::raise`].
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub summary: &'static str,
    pub cause: String,
    pub services: Affected,
}

/// The subjects that have a fault.
pub type Findings = BTreeMap<String, Finding>;

/// Shows one fault for each subject that has one. Dropping it withdraws them all.
pub struct Subjects {
    kind: Kind,
    shown: BTreeMap<String, (Finding, Indicator)>,
}

impl Subjects {
    pub fn new(kind: Kind) -> Self {
        Self { kind, shown: BTreeMap::new() }
    }

    /// Makes these the faults that are shown. A subject is logged again whenever its finding changes.
    pub fn show(&mut self, findings: &Findings) {
        for (_, (_, indicator)) in self.shown.extract_if(.., |subject, _| !findings.contains_key(subject)) {
            indicator.clear();
        }
        for (subject, finding) in findings {
            if self.shown.get(subject).is_some_and(|(shown, _)| shown == finding) {
                continue;
            }
            let indicator = Indicator::new(self.kind, subject);
            indicator.raise(finding.summary, &finding.cause, finding.services.clone());
            self.shown.insert(subject.clone(), (finding.clone(), indicator));
        }
    }
}
