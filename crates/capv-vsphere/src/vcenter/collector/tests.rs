use keelson_core::cloud::Verb;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::vcenter::TaskState;
use crate::vcenter::testing::{
    Answer, Fake, LONG, always_succeeds, assert_outline, power_on, property, returns, start,
};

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
        "WaitForUpdatesEx(_this=PropertyCollector:own version= options(maxWaitSeconds=60))",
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
    session.follow(&MoRef::new("VirtualMachine", "vm-1"));
    fake.until(|fake| fake.count("WaitForUpdatesEx") == 1).await;
    fake.state.lock().logins.clear();
    session.start_task(Verb::Query, &power_on()).await.unwrap();
    fake.until(|fake| fake.count("WaitForUpdatesEx") == 2).await;
    assert_eq!((fake.count("Login"), fake.count("ModifyListView")), (2, 2));
}

#[tokio::test]
async fn one_call_changes_the_list_for_any_number_of_objects() {
    let (fake, session) = reporting("", "").await;
    let vms: Vec<_> = (0..50).map(|number| MoRef::new("VirtualMachine", format!("vm-{number}"))).collect();
    for vm in &vms {
        session.follow(vm);
    }
    fake.until(|fake| fake.count("WaitForUpdatesEx") == 1).await;
    for vm in &vms[..20] {
        session.unfollow(vm);
    }
    session.follow(&MoRef::task("1"));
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
    session.follow(&MoRef::task("1"));
    until_unfollowed(&session, &MoRef::task("gone")).await;
    assert_eq!(session.collector.followed.objects.lock().keys().collect::<Vec<_>>(), [&MoRef::task("1")]);
}
