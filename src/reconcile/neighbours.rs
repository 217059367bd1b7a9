//! Refusing a write that would break the consumers of another layout, judging by what ZooKeeper holds around it.

use super::survey::Survey;
use crate::layout::format;
use crate::store::{Connection, Format, Neighbours, Payload, StoreError, below, parent};

/// The subdirectories that are looked into, in a directory without instances.
const SAMPLED_SUBDIRECTORIES: usize = 3;
/// The levels that are followed down to a directory's instances. A name has at most six parts.
const MAX_DEPTH: usize = 6;

/// Makes the checks that come before a node, or any parent of it, is created. A refusal names a node that is in the
/// way, and its layout.
pub async fn check(places: &[Neighbours], survey: &Survey) -> Result<(), StoreError> {
    // A chroot may itself lie in another layout's directory, so the checks go by whole paths.
    let whole = |place: &Neighbours| Neighbours {
        root: survey.whole_path(&place.root),
        directory: survey.whole_path(&place.directory),
        format: place.format.clone(),
    };
    let places: Vec<_> = places.iter().map(whole).collect();
    Inspection { survey }.check(&places).await
}

/// The same checks for a directory that is to hold no instances, and must not lie among any consumer's nodes.
pub async fn check_unrelated(root: &str, directory: &str, connection: &Connection) -> Result<(), StoreError> {
    // No other layout's consumers can read a plain node, so it stands for any foreign one.
    let place = Neighbours { root: root.into(), directory: directory.into(), format: Format::Plain };
    check(&[place], &Survey::new(connection)).await
}

struct Inspection<'a> {
    survey: &'a Survey,
}

impl Inspection<'_> {
    async fn check(&self, places: &[Neighbours]) -> Result<(), StoreError> {
        let mut unused = Vec::new();
        let mut roots_in_use = Vec::new();
        for place in places {
            // Dubbo's lists of URLs are long, and need no look where their parent is plainly Dubbo's.
            let is_dubbos =
                place.format == Format::DubboInterface && self.is_dubbo_interface(parent(&place.directory)).await?;
            // Where instances like ours are registered already, one more changes nothing for the directories above.
            if is_dubbos || self.check_directory(place).await? {
                roots_in_use.push(&place.root);
            } else {
                self.check_ancestors(place).await?;
                unused.push(place);
            }
        }
        for place in unused {
            if !place.format.is_curator_json() && !roots_in_use.contains(&&place.root) {
                self.check_other_services(place).await?;
            }
        }
        Ok(())
    }

    async fn is_dubbo_interface(&self, directory: &str) -> Result<bool, StoreError> {
        let contents = self.survey.look(directory).await?;
        Ok(contents.instances.iter().any(|(path, _)| below(path, directory) == Some("configurators")))
    }

    /// Returns whether the directory has instances.
    async fn check_directory(&self, place: &Neighbours) -> Result<bool, StoreError> {
        let contents = self.survey.look(&place.directory).await?;
        for (path, theirs) in &contents.instances {
            if !format::can_share(&place.format, theirs) {
                return Err(cannot_share(place, path, theirs));
            }
        }
        if !contents.instances.is_empty() {
            return Ok(true);
        }
        for subdirectory in contents.subdirectories.iter().take(SAMPLED_SUBDIRECTORIES) {
            if let Some((path, theirs)) = self.first_instance(subdirectory, MAX_DEPTH).await?
                && !format::can_lie_above(&place.format, &theirs)
            {
                return Err(cannot_share(place, &path, &theirs));
            }
        }
        Ok(false)
    }

    async fn check_ancestors(&self, place: &Neighbours) -> Result<(), StoreError> {
        let mut child = place.directory.as_str();
        while !parent(child).is_empty() {
            let ancestor = parent(child);
            let contents = self.survey.look(ancestor).await?;
            let is_root_or_above = ancestor.len() <= place.root.len();
            // One stray node among the services of a root must not keep all of them from registering.
            let holds_services = is_root_or_above && !contents.subdirectories.is_empty();
            let is_obstacle = |(path, theirs): &&(String, Format)| {
                // Settings that are kept in ZooKeeper often have a host and a port too.
                let may_be_settings = is_root_or_above && !is_named_like(path, theirs);
                !may_be_settings && !format::can_nest_in(&place.format, theirs)
            };
            if let Some((path, theirs)) = contents.instances.iter().find(is_obstacle)
                && !holds_services
            {
                return Err(StoreError::Refused(format!(
                    "{path} is an instance or part of a service in the {theirs} layout, and the directory {child} \
                     beside it would break its consumers; use another name, root or layout"
                )));
            }
            child = ancestor;
        }
        Ok(())
    }

    /// An empty directory may be that of a Curator service whose instances are all down, so the root's other services
    /// have to tell. A root without any may itself be such a directory, and is judged by those beside it.
    async fn check_other_services(&self, place: &Neighbours) -> Result<(), StoreError> {
        let mut level = place.root.as_str();
        let mut depth = MAX_DEPTH;
        loop {
            let mut example = None;
            for service in self.survey.look(level).await?.subdirectories {
                let Some((path, theirs)) = self.first_instance(&service, depth).await? else { continue };
                if !format::claims_root(&place.format, &theirs) {
                    return Ok(());
                }
                example.get_or_insert((path, theirs));
            }
            if let Some((path, theirs)) = example {
                return Err(StoreError::Refused(format!(
                    "{path} is in the {theirs} layout, and all services sampled under {level}/ are in Curator's \
                     format; {} nodes in {} would break their consumers. Use that layout, or another root",
                    place.format, place.directory
                )));
            }
            level = parent(level);
            // Above our root, deeper instances belong to other roots, which may lie beside ours.
            depth = 1;
            if level.is_empty() {
                return Ok(());
            }
        }
    }

    /// Follows one line of subdirectories down to an instance.
    async fn first_instance(&self, directory: &str, depth: usize) -> Result<Option<(String, Format)>, StoreError> {
        let mut directory = directory.to_owned();
        for _ in 0..depth {
            let contents = self.survey.look(&directory).await?;
            if let Some(instance) = contents.instances.into_iter().next() {
                return Ok(Some(instance));
            }
            let Some(deeper) = contents.subdirectories.into_iter().next() else { break };
            directory = deeper;
        }
        Ok(None)
    }
}

/// Whether a node's name is one that its format would give it. Curator's names and Dubbo's can be anything.
fn is_named_like(path: &str, format: &Format) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    let takes_any_name = format.is_curator_json() || *format == Format::DubboInterface;
    takes_any_name || format::suggested_by(name).as_ref() == Some(format)
}

fn cannot_share(place: &Neighbours, path: &str, theirs: &Format) -> StoreError {
    let advice = match (&place.format, theirs) {
        (Format::DubboApplication, _) => "give the service another `dubbo.application`",
        (Format::Curator(Payload::NullWithoutPort), _) => "ours has no port, so give it one, or a name of its own",
        (Format::Curator(_), Format::Curator(_) | Format::Spring) => {
            "their `payload` is of another class; leave ours out"
        }
        (Format::Spring, Format::Curator(_)) => "their payload is of another class; use that layout, or another name",
        _ => "use that layout, or another name or root",
    };
    StoreError::Refused(format!(
        "{path} is in the {theirs} layout, and our {} node in {} would break its consumers; {advice}",
        place.format, place.directory
    ))
}
