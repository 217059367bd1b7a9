//! Dubbo's rules when they are costly, broken or oddly written.

use super::*;

const TAGS: &str = "/dubbo/config/dubbo/app.tag-router";
const ROUTES: &str = "/dubbo/config/dubbo/app.condition-router";
const OVERRIDES: &str = "/dubbo/config/dubbo/a.B::.configurators";

fn provider_path(number: usize, query: &str) -> String {
    let url = format!("tri://192.0.2.1:{number}/a.B?application=app&{query}");
    format!("/dubbo/a.B/providers/{}", name_of(&url))
}

/// Providers of `a.B` at the ports from 1 on.
fn fleet(size: usize) -> Harness {
    let nodes = (1..=size).map(|number| (provider_path(number, ""), Znode::default()));
    Harness::new("dubbo", "a.B", nodes.collect())
}

/// The ports that a call with no tag can reach.
fn called(harness: &Harness) -> Vec<u16> {
    let instances = harness.records().into_iter().map(|record| record.instance);
    instances.filter(|instance| instance.enabled && instance.reserved.is_none()).filter_map(|open| open.port).collect()
}

fn noticed(harness: &Harness) -> Vec<String> {
    harness.decoder.notices().into_iter().map(|notice| notice.path).collect()
}

fn tags_for_all(count: usize) -> String {
    let tags = String::from_iter((0..count).map(|n| format!("- {{name: t{n}, addresses: ['*']}}\n")));
    format!("tags:\n{tags}")
}

#[test]
fn the_costliest_rules_are_set_aside_while_there_are_too_many_providers() {
    let mut harness = fleet(45);
    harness.set(ROUTES, Some(&format!("conditions:\n{}", "- => a=b\n".repeat(1024))));
    harness.set(TAGS, Some(&tags_for_all(1024)));
    assert_eq!((called(&harness).len(), harness.skipped()), (45, 1));

    // This leaves room for 44 providers.
    harness.set(TAGS, Some(&tags_for_all(790)));
    assert_eq!((called(&harness).len(), harness.skipped(), noticed(&harness)), (45, 0, vec![TAGS.into()]));
    harness.set(&provider_path(45, ""), None);
    assert_eq!((harness.records().len(), called(&harness), noticed(&harness)), (44, vec![], vec![]));
}

#[test]
fn a_large_regex_counts_for_more_than_a_small_one() {
    let mut harness = fleet(1300);
    for (regex, is_applied) in [("gr[a-z0-9-]{1,255}", false), ("gr.*", true)] {
        let tag = format!("{{name: gray, match: [{{key: env, value: {{regex: '{regex}'}}}}]}}");
        harness.set(TAGS, Some(&format!("configVersion: v3.0\ntags: [{tag}]")));
        assert_eq!((noticed(&harness).is_empty(), harness.skipped()), (is_applied, 0), "{regex}");
    }
}

#[test]
fn a_document_with_too_many_entries_is_refused() {
    let mut harness = Harness::new("dubbo", GREETER, fixture("dubbo-application-remote"));
    let is_document = |path: &&String| harness.decoder.is_document(path);
    let path = harness.nodes.keys().find(is_document).unwrap().clone();
    let entries = Vec::from_iter((0..9000).map(|n| format!("\"{n}\":{{}}"))).join(",");
    harness.set(&path, Some(&format!("{{\"services\":{{{entries}}}}}")));
    assert!(harness.decoded[&*path].as_ref().unwrap_err().to_string().contains("8192 entries"));

    let question = Harness::new("dubbo", GREETER, fixture("dubbo")).decoder.questions().remove(0);
    let message = [0x1a, 0].repeat(200_000);
    let reply = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    assert!((question.check)(&reply).unwrap_err().to_string().contains("8192 entries"));
}

#[test]
fn a_broken_rule_leaves_the_last_good_one_in_force() {
    let disabling =
        "key: a.B\nconfigs:\n- {side: provider, addresses: ['192.0.2.1:1'], parameters: {disabled: true}}\n";
    for (path, good, typo, emptied) in [
        (TAGS, "tags:\n- {name: gray, addresses: ['192.0.2.1:1']}\n", "- name: [blue", ""),
        (ROUTES, "conditions:\n- => port != 1\n", "- => host == x", "conditions: []"),
        (OVERRIDES, disabling, "- side: consumer", "configs: []"),
    ] {
        let mut harness = fleet(2);
        harness.set(path, Some(good));
        for broken in [&format!("{good}{typo}"), emptied] {
            harness.set(path, Some(broken));
            assert_eq!((called(&harness), harness.skipped()), (vec![2], 1), "{broken}");
        }
        harness.set(path, None);
        assert_eq!((called(&harness), harness.skipped()), (vec![1, 2], 0));
    }
}

#[test]
fn odd_rules_are_read_as_a_consumer_reads_them() {
    let route = |head: &str, condition: &str| (ROUTES, format!("{head}\nconditions: ['{condition}']"));
    let tag = |tag: &str| (TAGS, format!("configVersion: v3.0\ntags: [{tag}]"));
    let matching = |key: &str, value: &str| tag(&format!("{{name: t, match: [{{key: {key}, value: {{{value}}}}}]}}"));
    let overriding = |head: &str, addresses: &str, parameters: &str| {
        let item = format!("{{side: consumer, providerAddresses: ['{addresses}'], parameters: {{{parameters}}}}}");
        (OVERRIDES, format!("{head}\nkey: a.B\nconfigs: [{item}]"))
    };
    let applied = [
        tag("{name: y, addresses: ['192.0.2.1:2']}"),
        tag("{name: 'on', addresses: ['192.0.2.1:2']}"),
        matching("env", "exact: Y"),
        matching("env", r"regex: '\p{Alpha}+'"),
        matching("deprecated", "exact: 'true'"),
        route("", "=> port != 2,"),
        route("", "=> port != 2~9"),
        route("", "host = * => port != 2"),
        route("", "=> side = provider & path = a.B & deprecated = false"),
        overriding("", "192.0.2.9:1,192.0.2.1:2", "disabled: yes"),
        overriding("", "192.0.2.1:2", "default.disabled: true"),
    ];
    let ignored = [
        route("configVersion: v3.1", "=> port != 2"),
        route("configVersion: v3.2", "=> port != 2"),
        route("valid: false", "=> port != 2"),
        overriding("configVersion: 3.0", "192.0.2.1:2", "disabled: true"),
        overriding("!!org.apache.dubbo.admin.model.store.OverrideDTO", "192.0.2.1:2", "disabled: true"),
    ];
    for (rules, expected) in [(&applied[..], (vec![1], 0)), (&ignored, (vec![1, 2], 1))] {
        for (path, rule) in rules {
            let mut harness = fleet(0);
            harness.set(&provider_path(1, "side=provider&deprecated=false"), Some(""));
            harness.set(&provider_path(2, "side=provider&deprecated=true&env=Y"), Some(""));
            harness.set(path, Some(rule));
            assert_eq!((called(&harness), harness.skipped()), expected, "{rule}");
        }
    }
}
