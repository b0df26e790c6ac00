//! Resolves names on a recorded inventory, and compares the results with those of govmomi's finder.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use super::*;
use crate::vcenter::testing::{self, Answer, Fake};
use crate::vcenter::wire::xml::Element;

/// The rows of a file in `testdata`, split into their columns.
fn rows(file: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(format!("src/vcenter/inventory/testdata/{file}")).unwrap();
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split('|').map(|column| column.trim().to_owned()).collect()).collect()
}

/// Answers the property collector's and the search index's calls from `inventory.txt`.
struct Inventory(Vec<Vec<String>>);

impl Inventory {
    fn row(&self, id: &str) -> Option<&[String]> {
        self.0.iter().find(|row| row[0] == id).map(Vec::as_slice)
    }

    fn values(&self, id: &str, property: &str) -> Vec<&str> {
        let row = self.row(id).unwrap();
        let value = row[3].split(' ').find_map(|pair| pair.strip_prefix(property)?.strip_prefix('='));
        if property == "name" {
            vec![&row[2]]
        } else {
            value.into_iter().flat_map(|it| it.split(',')).collect()
        }
    }

    fn is_a(&self, id: &str, type_: &str) -> bool {
        let own = self.row(id).unwrap()[1].as_str();
        let subtypes = [
            ("StoragePod", "Folder"),
            ("ClusterComputeResource", "ComputeResource"),
            ("VirtualApp", "ResourcePool"),
        ];
        [own, "ManagedEntity"].contains(&type_) || subtypes.contains(&(own, type_))
    }

    fn reference(&self, element: &str, id: &str) -> String {
        format!(r#"<{element} type="{}">{id}</{element}>"#, self.row(id).unwrap()[1])
    }

    fn answer(&self, request: &Element) -> Answer {
        if let Some(path) = request.text_at("inventoryPath") {
            let child = |parent: &str, name| {
                let lists = [
                    "childEntity",
                    "vmFolder",
                    "hostFolder",
                    "datastoreFolder",
                    "networkFolder",
                    "resourcePool",
                ];
                let mut children = lists.into_iter().flat_map(|list| self.values(parent, list));
                children.find(|child| self.values(child, "name") == [name])
            };
            let found = path.split('/').skip(1).try_fold("group-d1", child);
            return Answer::Return(found.map(|id| self.reference("returnval", id)).unwrap_or_default());
        }
        let Some(search) = request.at("specSet") else { return Answer::Return(String::new()) };
        let mut reached = BTreeSet::new();
        for start in search.all("objectSet") {
            let object = start.ref_at("obj").unwrap();
            let Some(row) = self.row(&object.id).filter(|row| row[1] == object.kind) else {
                return Answer::Fault("ManagedObjectNotFound");
            };
            self.traverse(&row[0], start, start, &mut reached);
        }
        let objects: String = reached.into_iter().map(|id| self.content(id, search)).collect();
        Answer::Return(format!("<returnval>{objects}</returnval>"))
    }

    /// Follows the traversals that `from` allows, which `start` defines.
    fn traverse<'a>(&'a self, id: &'a str, from: &Element, start: &Element, reached: &mut BTreeSet<&'a str>) {
        reached.insert(id);
        for name in from.all("selectSet").map(|traversal| traversal.text_at("name")) {
            let traversal =
                start.all("selectSet").find(|traversal| traversal.text_at("name") == name).unwrap();
            if self.is_a(id, traversal.text_at("type").unwrap()) {
                for next in self.values(id, traversal.text_at("path").unwrap()) {
                    self.traverse(next, traversal, start, reached);
                }
            }
        }
    }

    fn content(&self, id: &str, search: &Element) -> String {
        let specs = search.all("propSet").filter(|spec| self.is_a(id, spec.text_at("type").unwrap()));
        let mut xml = String::new();
        for name in specs.flat_map(|spec| spec.all("pathSet")).map(|path| &path.text) {
            let value = match self.values(id, name)[..] {
                [] => continue,
                [text] if self.row(text).is_none() => format!("<val>{text}</val>"),
                [only] if !matches!(name.as_str(), "childEntity" | "portgroup") => {
                    self.reference("val", only)
                }
                ref ids => format!(
                    "<val>{}</val>",
                    ids.iter().map(|id| self.reference("item", id)).collect::<String>()
                ),
            };
            write!(xml, "<propSet><name>{name}</name>{value}</propSet>").unwrap();
        }
        format!("<objects>{}{xml}</objects>", self.reference("obj", id))
    }
}

async fn start() -> (Fake, Arc<Session>, Datacenter) {
    start_on(rows("inventory.txt")).await
}

async fn start_on(objects: Vec<Vec<String>>) -> (Fake, Arc<Session>, Datacenter) {
    let inventory = Inventory(objects);
    let (fake, session) = testing::start(move |request| inventory.answer(request)).await;
    let datacenter = session.datacenter("DC0").await.unwrap();
    (fake, session, datacenter)
}

/// The ID of the object, `none` or `several`.
async fn resolve(session: &Session, datacenter: &Datacenter, kind: &str, name: &str) -> String {
    let found = match kind {
        "datacenter" => session.datacenter(name).await.map(|found| found.moref),
        "folder" => session.folder(datacenter, name).await,
        "template" => session.find_template(datacenter, name).await,
        "pool" => session.resource_pool(datacenter, name).await.map(|found| found.moref),
        "cluster" => session.compute_cluster(datacenter, name).await,
        "datastore" => session.datastore(datacenter, name).await,
        "network" => session.find_network(datacenter, name).await,
        _ => panic!("there is no kind {kind}"),
    };
    match found {
        Ok(moref) => moref.id,
        Err(Error::NotFound { .. }) => "none".into(),
        Err(Error::Ambiguous { .. }) => "several".into(),
        Err(error) => panic!("{kind} {name:?}: {error}"),
    }
}

#[tokio::test]
async fn every_name_means_what_it_means_to_govmomi() {
    let ((_fake, session, datacenter), answers) = (start().await, rows("answers.txt"));
    let mut differences = Vec::new();
    for row in &answers {
        let expected = row.get(3).filter(|_| row[2] == "none").unwrap_or(&row[2]);
        let ours = resolve(&session, &datacenter, &row[0], &row[1]).await;
        if ours != *expected {
            differences.push(format!("{} | {ours}", row[..3].join(" | ")));
        }
    }
    assert!(!answers.is_empty() && differences.is_empty(), "\n{}", differences.join("\n"));
}

#[tokio::test]
async fn a_zone_resolves_a_name_that_is_ambiguous_without_it() {
    let (_fake, session, whole) = start().await;
    for (cluster, kind, name, expected) in [
        ("DC0_C1", "pool", "", "resgroup-43"),
        ("edge", "pool", "*/Resources", "resgroup-153"),
        ("DC0_C1", "pool", "Resources", "resgroup-43"),
        ("DC0_C0", "pool", "k8s", "resgroup-155"),
        ("DC0_C1", "pool", "k8s", "resgroup-156"),
        ("edge", "pool", "k8s", "several"),
        ("DC0_C1", "datastore", "local-*", "datastore-178"),
        ("DC0_C1", "datastore", "LocalDS_?", "several"),
        ("DC0_C0", "network", "NSX-nodes", "dvportgroup-186"),
        ("DC0_C1", "network", "/infra/segments/nodes", "dvportgroup-207"),
    ] {
        let zone = session.narrow_to_zone(whole.clone(), Some(cluster)).await.unwrap();
        assert_eq!(resolve(&session, &zone, kind, name).await, expected, "{kind} {name:?} in {cluster:?}");
        assert_eq!(resolve(&session, &whole, kind, name).await, "several", "{kind} {name:?}");
    }
}

#[tokio::test]
async fn a_zone_prefers_its_own_datacenter() {
    let mut objects = rows("inventory.txt");
    objects[0][3] = "childEntity=datacenter-1,datacenter-56".into();
    let (_fake, session, whole) = start_on(objects).await;
    let zone = session.narrow_to_zone(whole.clone(), None).await.unwrap();
    assert_eq!(resolve(&session, &whole, "folder", "/*/vm/k8s").await, "several");
    assert_eq!(resolve(&session, &zone, "folder", "/*/vm/k8s").await, "group-140");
}

#[tokio::test]
async fn the_errors_name_what_was_sought_and_what_was_found() {
    let (_fake, session, datacenter) = start().await;
    let error = async |name| session.network(&datacenter, name).await.unwrap_err().to_string();
    assert_eq!(error("nowhere").await, r#"found no network "nowhere""#);
    assert_eq!(error("east").await, r#""east" is a switch; name one of its port groups"#);
    assert_eq!(
        error("NSX-nodes").await,
        "more than one network matches \"NSX-nodes\", such as /DC0/network/NSX-nodes (dvportgroup-186) and \
         /DC0/network/NSX-nodes (dvportgroup-207); give its full path, or the ID in brackets"
    );
}

#[tokio::test]
async fn a_template_is_sought_once_by_uuid_then_by_name_and_a_vm_every_time() {
    const UUID: &str = "00000000-0000-0000-0000-00000000000a";
    let mut objects = rows("inventory.txt");
    objects.iter_mut().find(|row| row[0] == "vm-162").unwrap()[2] = UUID.into();
    let (fake, session, datacenter) = start_on(objects).await;
    for _ in 0..2 {
        assert_eq!(session.find_template(&datacenter, UUID).await.unwrap().id, "vm-162");
        assert_eq!(session.find_vm_by_name(&datacenter.vms.moref, "a").await, Ok(None));
    }
    let mut searches = fake.state.lock().requests.clone();
    searches.retain(|request| request.name.starts_with("Find"));
    testing::assert_outline(
        &Element::new("calls").with_all(searches),
        &format!(
            "calls(
             FindByUuid(_this=SearchIndex:si datacenter=Datacenter:datacenter-1 uuid={UUID}
               vmSearch=true instanceUuid=true)
             FindChild(_this=SearchIndex:si entity=Folder:group-2 name=a)
             FindChild(_this=SearchIndex:si entity=Folder:group-2 name=a))"
        ),
    );
}
