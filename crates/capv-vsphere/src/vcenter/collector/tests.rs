use keelson_core::cloud::Verb;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::vcenter::TaskState;
use crate::vcenter::digest::Digest;
use crate::vcenter::testing::{
    Answer, Fake, LONG, always_succeeds, assert_outline, power_on, property, returns, start,
};
use crate::vcenter::wire::xml::Element;

const ENDED: &str = r#"<returnval><version>1</version><filterSet><objectSet><kind>enter</kind><obj type="Task">1</obj>
    <changeSet><val>success</val></changeSet></objectSet></filterSet></returnval>"#;

/// A vCenter whose collector reports `updates` once, and that answers every change of the list with `listed`.
async fn reporting(updates: &'static str, listed: &'static str) -> (Fake, Arc<Session>) {
    start(move |request| match request.name.as_str() {
        "WaitForUpdatesEx" if updates.is_empty() || request.text_at("version").is_some() => Answer::Never,
        "WaitForUpdatesEx" => Answer::Return(updates.into()),
        "ModifyListView" => Answer::Return(listed.into()),
        _ => returns("Object", "1"),
    })
    .await
}

fn follow(session: &Session, number: usize) -> Following {
    let moref = MoRef::new("VirtualMachine", format!("vm-{number}"));
    let following = session.follow_vm(&moref);
    let digest = Digest::new(&Element::default(), Vec::new());
    session.remember_vm(&Vm { moref, digest, ..Vm::default() }, &[]);
    following
}

async fn until_unfollowed(session: &Session, object: &MoRef) {
    tokio::time::timeout(Duration::from_secs(120), session.collector.until_unfollowed(object)).await.unwrap();
}

#[tokio::test]
async fn the_collector_ends_a_wait_without_polling_even_after_its_login_expired() {
    let has_ended = Arc::new(AtomicBool::new(false));
    let ended = Arc::clone(&has_ended);
    let (fake, session) = start(move |request| match (request.name.as_str(), ended.load(Ordering::SeqCst)) {
        ("RetrievePropertiesEx", false) => property(request, "info", "<state>running</state>"),
        ("CreatePropertyCollector", _) => returns("PropertyCollector", "own"),
        ("CreateListView", _) => returns("ListView", "list"),
        ("CreateFilter" | "ModifyListView", _) | ("WaitForUpdatesEx", false) => Answer::Return(String::new()),
        ("WaitForUpdatesEx", true) if request.text_at("version").is_some() => Answer::Never,
        ("WaitForUpdatesEx", true) => Answer::Return(ENDED.into()),
        _ => always_succeeds(request),
    })
    .await;
    let expire_then_end = async {
        fake.until(|fake| fake.count("WaitForUpdatesEx") > 0).await;
        fake.state.lock().logins.clear();
        has_ended.store(true, Ordering::SeqCst);
    };
    let task = MoRef::task("1");
    let wait = tokio::time::timeout(Duration::from_secs(120), session.await_task(&task, LONG));
    let (task, ()) = tokio::join!(wait, expire_then_end);
    assert_eq!(task.unwrap().unwrap().unwrap().state, TaskState::Succeeded(None));
    assert_eq!((fake.count("CreatePropertyCollector"), fake.count("RetrievePropertiesEx")), (2, 2));

    let first =
        |name| fake.state.lock().requests.iter().find(|request| request.name == name).cloned().unwrap();
    assert_outline(&first("Login"), "Login(_this=SessionManager:sm userName=me password=right locale=en_US)");
    assert_outline(
        &first("CreateFilter"),
        "CreateFilter(_this=PropertyCollector:own spec(propSet(type=Task pathSet=info.state)
           objectSet(obj=ListView:list skip=true
             selectSet:TraversalSpec(name=members type=ListView path=view skip=false))) partialUpdates=false)",
    );
    assert_outline(&first("ModifyListView"), "ModifyListView(_this=ListView:list add=Task:1)");
    assert_outline(
        &first("WaitForUpdatesEx"),
        "WaitForUpdatesEx(_this=PropertyCollector:own version= options(maxWaitSeconds=60 maxObjectUpdates=200))",
    );
}

#[tokio::test]
async fn the_collector_moves_to_a_new_login_while_its_long_poll_hangs() {
    let (fake, session) = start(|request| match request.name.as_str() {
        "WaitForUpdatesEx" => Answer::Never,
        "ModifyListView" => Answer::Return(String::new()),
        _ => returns("Object", "1"),
    })
    .await;
    let _following = follow(&session, 1);
    fake.until(|fake| fake.count("WaitForUpdatesEx") == 1).await;
    fake.state.lock().logins.clear();
    session.start_task(Verb::Query, &power_on()).await.unwrap();
    fake.until(|fake| fake.count("WaitForUpdatesEx") == 2).await;
    assert_eq!((fake.count("Login"), fake.count("ModifyListView")), (2, 2));
}

#[tokio::test]
async fn one_call_changes_the_list_for_any_number_of_objects() {
    let (fake, session) = reporting("", "").await;
    let mut following: Vec<_> = (0..50).map(|number| follow(&session, number)).collect();
    fake.until(|fake| fake.count("WaitForUpdatesEx") == 1).await;
    following.truncate(30);
    session.follow_task(&MoRef::task("1"));
    fake.until(|fake| fake.count("ModifyListView") == 2).await;

    let requests = fake.state.lock().requests.clone();
    let changes = requests.iter().filter(|request| request.name == "ModifyListView");
    let sizes: Vec<_> = changes.map(|it| (it.all("add").count(), it.all("remove").count())).collect();
    assert_eq!((sizes, fake.count("CreateFilter")), (vec![(50, 0), (1, 20)], 2));
}

#[tokio::test]
async fn a_task_whose_end_was_reported_before_is_not_waited_for_again() {
    let (fake, session) = reporting(ENDED, "").await;
    for _ in 0..2 {
        until_unfollowed(&session, &MoRef::task("1")).await;
    }
    assert_eq!(fake.count("CreatePropertyCollector"), 1);
}

#[tokio::test]
async fn only_the_object_that_vcenter_cannot_list_is_unfollowed() {
    let (_fake, session) = reporting("", r#"<returnval type="Task">gone</returnval>"#).await;
    session.follow_task(&MoRef::task("1"));
    until_unfollowed(&session, &MoRef::task("gone")).await;
    assert_eq!(
        session.collector.followed.objects.lock().tasks.keys().collect::<Vec<_>>(),
        [&MoRef::task("1")]
    );
}

#[tokio::test]
async fn a_truncated_set_is_continued_and_a_vm_that_it_leaves_out_stays_followed() {
    const FIRST: &str = r#"<returnval><version>part</version><filterSet><objectSet><kind>enter</kind>
        <obj type="VirtualMachine">vm-1</obj></objectSet></filterSet><truncated>true</truncated></returnval>"#;
    let (fake, session) = start(|request| match (request.name.as_str(), request.text_at("version")) {
        ("WaitForUpdatesEx", None) => Answer::Return(FIRST.into()),
        ("WaitForUpdatesEx", Some("part")) => Answer::Return(ENDED.into()),
        ("WaitForUpdatesEx", _) => Answer::Never,
        ("ModifyListView", _) => Answer::Return(String::new()),
        _ => returns("Object", "1"),
    })
    .await;
    let _following = [1, 2].map(|number| follow(&session, number));

    until_unfollowed(&session, &MoRef::task("1")).await;

    let objects = session.collector.followed.objects.lock();
    assert_eq!(objects.known_vms().filter(|(_, known)| !known.is_outdated).count(), 2);
    assert_eq!(fake.count("CreatePropertyCollector"), 1);
}

#[tokio::test]
async fn a_resync_of_a_thousand_vms_takes_five_reads_and_singles_out_one_that_is_missing() {
    let (fake, session) = start(|request| {
        let asked = request.items("specSet").iter().filter_map(|start| start.ref_at("obj"));
        let found = asked.filter(|vm| vm.id != "vm-7");
        let objects: Vec<_> = found
            .map(|vm| format!(r#"<objects><obj type="{}">{}</obj></objects>"#, vm.kind, vm.id))
            .collect();
        match request.name.as_str() {
            "RetrievePropertiesEx" => Answer::Return(format!("<returnval>{}</returnval>", objects.concat())),
            _ => Answer::Never,
        }
    })
    .await;
    let following: Vec<_> = (0..1000).map(|number| follow(&session, number)).collect();

    for resync in 1..=2 {
        let (since, mut to_read) = (Instant::now(), Vec::new());
        for Following { vm, .. } in &following {
            if !session.is_vm_unchanged(vm, since).await {
                to_read.push(vm.id.as_str());
            }
        }
        assert_eq!((to_read, fake.count("RetrievePropertiesEx")), (vec!["vm-7"], 5 * resync));
    }
}
