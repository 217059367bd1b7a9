//! The manifests against a real API server, and the agent as they would run it. No kubelet takes part.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::resolver::{Manner, Resolver};
use crate::shipped::{self, command};
use crate::support::*;

const POD_IP: &str = "192.0.2.10";
const NODE: &str = "/services/orders/shop.orders-0";

fn tool(name: &str, arguments: &str) -> Command {
    let mut command = Command::new(peer::peers_dir().join("kubernetes/bin").join(name));
    command.args(arguments.split_whitespace()).env("KUBECONFIG", "/dev/null").current_dir(shipped::path("k8s"));
    command
}

#[tokio::test]
async fn the_api_server_accepts_the_manifests() {
    isolated(async {
        let directory = TempDir::new().unwrap();
        let log = Log::new("control plane");
        let at = directory.path().display();
        sh(&format!("cd {at}; openssl genrsa -out key 2048; echo secret,test,1,system:masters >tokens")).await;
        let store = "http://127.0.0.1:2379";
        let etcd = format!("--data-dir {at}/etcd --listen-client-urls {store} --advertise-client-urls {store}");
        let _etcd = Process::spawn(&mut tool("etcd", &etcd), &log);
        let server = format!(
            "--etcd-servers {store} --cert-dir {at} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
             --endpoint-reconciler-type none --token-auth-file {at}/tokens --service-account-issuer test \
             --service-account-key-file {at}/key --service-account-signing-key-file {at}/key"
        );
        let _server = Process::spawn(&mut tool("kube-apiserver", &server), &log);
        let kubectl = async |arguments: &str| {
            let access = format!("--server https://127.0.0.1:6443 --certificate-authority {at}/apiserver.crt");
            run(&mut tool("kubectl", &format!("{access} --token secret --cache-dir {at}/cache {arguments}"))).await
        };
        within(secs(120), "the API server is ready", async || {
            tokio::time::sleep(secs(1)).await;
            kubectl("get --raw /readyz").await.code == Some(0)
        })
        .await;

        kubectl("label namespace default pod-security.kubernetes.io/warn=restricted").await.success();
        let apply = "create --dry-run=server --validate=strict --warnings-as-errors --kustomize";
        for variant in ["base", "dns"] {
            assert_contains(kubectl(&format!("{apply} {variant}")).await.success(), "deployment.apps/orders created");
        }
        let daemonset = kubectl(&format!("{apply} daemonset")).await;
        assert_contains(&daemonset.stdout, "daemonset.apps/zoocar created");
        assert_contains(daemonset.failure(), ": host namespaces (hostNetwork=true), ");
        kubectl(&format!("--namespace kube-system {apply} daemonset")).await.success();
    })
    .await;
}

/// The agent's container in the test's own network, with directories for its volumes and no capability.
struct Pod {
    spec: Value,
    container: Value,
    env: Vec<(String, String)>,
    root: TempDir,
    log: Log,
}

impl Pod {
    async fn of(variant: &str, overrides: &[(&str, &str)]) -> Self {
        sh(&format!("ip address add {POD_IP}/32 dev lo")).await;
        let text = run(&mut tool("kubectl", &format!("kustomize {variant}"))).await.success();
        let objects = Vec::<Value>::from_iter(text.split("\n---\n").map(|text| serde_saphyr::from_str(text).unwrap()));
        let [config, workload] = &objects[..] else { panic!("expected a ConfigMap and a workload in {text}") };
        let spec = workload["spec"]["template"]["spec"].clone();
        let containers = [&spec["initContainers"], &spec["containers"]];
        let container =
            containers.into_iter().flat_map(items).find(|container| container["name"] == "zoocar").unwrap().clone();
        let variable = |variable: &Value| {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("status.podIP" | "status.hostIP") => POD_IP,
                Some("metadata.name") => "orders-0",
                Some("metadata.namespace") => "shop",
                _ => variable["value"].as_str().unwrap(),
            };
            (variable["name"].as_str().unwrap().to_owned(), value.to_owned())
        };
        let overrides = overrides.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let env = items(&container["env"]).map(variable).chain(overrides).collect();
        let pod = Self { spec, container, env, root: TempDir::new().unwrap(), log: Log::new("pod") };
        pod.mount_volumes(config);
        for sysctl in items(&pod.spec["securityContext"]["sysctls"]) {
            let path = format!("/proc/sys/{}", sysctl["name"].as_str().unwrap().replace('.', "/"));
            fs::write(path, sysctl["value"].as_str().unwrap()).unwrap();
        }
        pod
    }

    fn mount_volumes(&self, config: &Value) {
        for mount in items(&self.container["volumeMounts"]) {
            let path = self.rooted(&mount["mountPath"]);
            fs::create_dir_all(&path).unwrap();
            let volume = items(&self.spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            if volume["configMap"]["name"] == config["metadata"]["name"] {
                fs::write(format!("{path}/agent.yaml"), self.rooted(&config["data"]["agent.yaml"])).unwrap();
            } else if volume["secret"].is_object() {
                fs::write(format!("{path}/token"), "secret").unwrap();
            }
        }
    }

    /// Leaves of the volumes what a new pod on the same node would find.
    fn replace(&self) {
        for mount in items(&self.container["volumeMounts"]) {
            let volume = items(&self.spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            if volume["emptyDir"].is_object() {
                fs::remove_dir_all(self.rooted(&mount["mountPath"])).unwrap();
            }
        }
    }

    fn rooted(&self, text: &Value) -> String {
        let move_in = |text: String, top| text.replace(top, &format!("{}{top}", self.root.path().display()));
        ["/var/lib/", "/etc/"].into_iter().fold(text.as_str().unwrap().into(), move_in)
    }

    fn zoocar<'a>(&self, arguments: impl Iterator<Item = &'a Value>) -> Command {
        let mut command = command("setpriv --bounding-set=-all --inh-caps=-all --no-new-privs");
        command.arg(agent::binary()).args(arguments.map(|word| self.rooted(word)));
        command.env_clear().env("PATH", shipped::search_path()).envs(self.env.clone());
        command
    }

    /// Returns once every probe passes.
    async fn start(&self) -> Process {
        let process = Process::spawn(&mut self.zoocar(items(&self.container["args"])), &self.log);
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"].map(|name| &self.container[name]["httpGet"]) {
            let Some(path) = probe["path"].as_str() else { continue };
            let kubelet = Http::tcp(format!("{POD_IP}:{}", probe["port"]).parse().unwrap());
            eventually(path, async || kubelet.try_get(path).await.is_ok_and(|reply| reply.status == 200)).await;
        }
        process
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

async fn app() -> Target {
    Target::at(format!("{POD_IP}:8080").parse().unwrap(), Behaviour::Status(200)).await
}

#[tokio::test]
async fn the_sidecar_drains_before_the_app_stops_and_is_back_after_its_own_restart() {
    isolated(async {
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let pod = Pod::of("base", &[("ZOOKEEPER_SERVERS", &zk.to_string())]).await;
        let app = app().await;
        let sidecar = pod.start().await;
        let node = eventually("the pod is registered", async || nodes.node(NODE).await).await;
        assert_eq!(node.json()["address"], POD_IP);
        assert_contains(curl(&format!("http://{POD_IP}:9761/metrics")).await, "zoocar_zookeeper_connected 1");
        let api = Http::tcp("127.0.0.1:8761".parse().unwrap());
        assert_contains(api.post("/v1/leave", Value::Null).await.error(403), "control socket");

        let hook = &pod.container["lifecycle"]["preStop"]["exec"]["command"];
        run(&mut pod.zoocar(items(hook).skip(1))).await.success();
        assert_eq!(nodes.node(NODE).await, None);
        app.receives(1).await;
        assert_eq!(api.json("/v1/services/orders").await["instances"], json!([]));

        sidecar.signal(Signal::SIGTERM);
        assert!(sidecar.exit().await.success());
        let _sidecar = pod.start().await;
        eventually("the pod is registered again", async || nodes.node(NODE).await).await;
    })
    .await;
}

#[tokio::test]
async fn the_c_library_resolves_services_and_cluster_names_through_the_sidecar() {
    isolated(async {
        let zk = Zookeeper::start().await;
        let _cluster_dns = Resolver::at("127.0.0.10:53".parse().unwrap(), Manner::Honest).await;
        // The agent finds ZooKeeper through itself.
        let servers = format!("zookeeper:{}", zk.address.port());
        let pod = Pod::of("dns", &[("ZOOKEEPER_SERVERS", &servers), ("CLUSTER_DNS", "127.0.0.10")]).await;
        let settings = &pod.spec["dnsConfig"];
        let file = pod.root.path().join("resolv.conf");
        let words = |key: &str| Vec::from_iter(items(&settings[key]).filter_map(Value::as_str)).join(" ");
        let dots = settings["options"][0]["value"].as_str().unwrap();
        let text = format!("nameserver {}\nsearch {}\noptions ndots:{dots}\n", words("nameservers"), words("searches"));
        fs::write(&file, text).unwrap();
        run(command("mount --bind").arg(file).arg("/etc/resolv.conf")).await.success();

        let _running = (app().await, pod.start().await);
        let resolve = async |name: &str| run(&mut command(format!("getent -s dns hosts {name}"))).await.stdout;
        eventually("the pod resolves", async || resolve("orders.pick.zk.internal").await.starts_with(POD_IP)).await;
        assert_contains(resolve("zookeeper").await, "127.0.0.1");
    })
    .await;
}

#[tokio::test]
async fn the_daemonset_serves_on_the_nodes_address_behind_its_token() {
    isolated(async {
        let zk = Zookeeper::start().await;
        zk.client().await.register("orders", "a", "192.0.2.7", 80).await;
        let pod = Pod::of("daemonset", &[("ZOOKEEPER_SERVERS", &zk.to_string())]).await;
        let _agent = pod.start().await;
        let dns = Dns::new(format!("{POD_IP}:8753").parse().unwrap());
        eventually_eq(["192.0.2.7"], async || dns.addresses("orders").await).await;
        let api = Http::tcp(format!("{POD_IP}:8761").parse().unwrap());
        api.get("/v1/services/orders").await.expect(401);
        api.get_with("/v1/services/orders", &[("authorization", "Bearer secret")]).await.expect(200);
    })
    .await;
}

#[tokio::test]
async fn an_update_of_the_daemonset_keeps_registrations_and_the_cache() {
    isolated(async {
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let link = Proxy::start(zk.address).await;
        let pod = Pod::of("daemonset", &[("ZOOKEEPER_SERVERS", &link.to_string())]).await;
        let user = &pod.spec["securityContext"]["runAsUser"];
        let state = items(&pod.container["volumeMounts"]).find(|mount| mount["name"] == "state").unwrap();
        let preparation = &pod.spec["initContainers"][0];
        assert_eq!(preparation["command"], json!(["chown", format!("{user}:{user}"), state["mountPath"]]));
        assert_eq!(preparation["volumeMounts"], json!([state]));

        let _app = app().await;
        let old = pod.start().await;
        let socket = format!("{}/control.sock", pod.rooted(&state["mountPath"]));
        let control = || Http::unix(socket.as_ref());
        let listed = async || pluck(&control().json("/v1/services/orders").await["instances"], "id");
        control().put("/v1/local/a", json!({"name": "orders", "port": 8080})).await.expect(200);
        eventually_eq(["a"], listed).await;
        let old_session = nodes.owner("/services/orders/a").await.unwrap();

        old.signal(Signal::SIGTERM);
        assert!(old.exit().await.success());
        assert_eq!(nodes.owner("/services/orders/a").await.as_ref(), Some(&old_session));
        pod.replace();
        link.cut();
        let _new = pod.start().await;
        assert_eq!(listed().await, ["a"]);
        link.heal();
        eventually("the new pod holds the node", async || {
            nodes.owner("/services/orders/a").await.expect("the node stays") != old_session
        })
        .await;
    })
    .await;
}
