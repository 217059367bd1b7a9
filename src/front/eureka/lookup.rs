//! Finding an application and its instances in the catalog, without loading the whole registry.

use std::sync::Arc;

use super::info::{self, Info};
use super::local_instance::native_ids;
use crate::front::server::reply::Error;
use crate::model::Instance;
use crate::node::{CatalogReader, LOAD_WAIT, List, Spelling};

/// The services that are one application to Eureka. There are several if their names differ in letter case alone.
pub async fn lists_of(catalog: &CatalogReader, application: &str) -> Result<Vec<Arc<List>>, Error> {
    let first = load(catalog, application, Spelling::Any).await?;
    let others = other_spellings(catalog, application, &first.name);
    let mut lists = vec![first];
    for name in others {
        let list = load(catalog, &name, Spelling::AsGiven).await?;
        lists.push(list);
    }
    Ok(lists)
}

async fn load(catalog: &CatalogReader, name: &str, spelling: Spelling) -> Result<Arc<List>, Error> {
    let lookup = catalog.lookup(name, spelling, LOAD_WAIT).await;
    catalog.list(name, lookup).map_err(|why| Error::unavailable(why.to_string()))
}

fn other_spellings(catalog: &CatalogReader, application: &str, known: &str) -> Vec<Arc<str>> {
    let directory = catalog.directory();
    let spellings = directory.listed().filter(|name| name.chars().flat_map(char::to_uppercase).eq(application.chars()));
    spellings.filter(|name| name.as_ref() != known).cloned().collect()
}

/// The instance that Eureka's clients know by this id, whatever the id of its node.
pub fn find<'a>(lists: &'a [Arc<List>], application: &str, id: &str) -> Option<(&'a Instance, Info)> {
    let native_ids = native_ids(application, id);
    let may_have_id = info::may_have_id(id);
    for list in lists {
        let named = native_ids.iter().chain([id]).filter_map(|id| list.get(id));
        let renamed = list.instances.iter().filter(|listed| may_have_id(&listed.instance));
        for listed in named.chain(renamed) {
            let info = Info::of(&list.name, &listed.instance);
            if info.id == id {
                return Some((&listed.instance, info));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::info::tests::any_info;
    use super::*;
    use crate::layout::Record;
    use crate::node::Listed;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_record_is_found_whole_once_a_layout_has_separated_its_details(info in any_info(".{0,8}")) {
            let written = info.to_instance("orders", "node-7", "192.0.2.1");
            let read = Record::new(None, written).instance;
            prop_assert!(read.metadata.iter().map(|(key, _)| key).eq(info.metadata.keys()));

            let lists = [Arc::new(List::new("orders".into(), 1, None, [Listed::new(None, read)].into_iter().collect()))];
            let (instance, found) = find(&lists, "ORDERS", &info.id).unwrap();
            prop_assert_eq!(&instance.id, "node-7");
            prop_assert_eq!(found, info);
        }
    }
}
