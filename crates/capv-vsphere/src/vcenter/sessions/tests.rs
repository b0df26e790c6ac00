use super::*;
use crate::vcenter::testing::{
    Answer, Fake, always_succeeds, assert_outline, power_on, property, settings, start,
};

#[tokio::test]
async fn many_workers_share_one_login_of_each_api_also_after_it_expires() {
    let (fake, sessions) = (Fake::start(always_succeeds).await, Sessions::new(settings()));
    let work = async |_| {
        let session = fake.log_in(&sessions, "right").await.unwrap();
        assert!(session.task(&MoRef::task("1")).await.unwrap().unwrap().has_ended());
        assert!(session.module_exists("m").await.unwrap());
    };
    for round in 1..=2 {
        join_all((0..10).map(work)).await;
        assert_eq!((fake.count("Login"), fake.count("POST /rest/com/vmware/cis/session")), (round, round));
        fake.state.lock().logins.clear();
    }
}

#[tokio::test]
async fn a_mutating_call_is_sent_again_only_if_its_login_had_expired() {
    let (fake, session) = start(|_| Answer::Http(502, "<html>")).await;
    fake.state.lock().logins.clear();
    assert!(!session.start_task(Verb::Query, &power_on()).await.unwrap_err().is_refusal());
    assert_eq!(fake.count("PowerOnVM_Task"), 2);
}

#[tokio::test]
async fn after_a_timeout_nothing_is_sent_for_a_while() {
    let (fake, session) = start(|_| Answer::Never).await;
    let skip_the_wait = async {
        fake.until(|fake| fake.count("PowerOnVM_Task") == 1).await;
        tokio::time::pause();
    };
    let request = power_on();
    let (first, ()) = tokio::join!(session.start_task(Verb::Query, &request), skip_the_wait);
    assert!(matches!(first, Err(Error::NoReply(_))), "{first:?}");
    assert!(matches!(session.start_task(Verb::Query, &request).await, Err(Error::NotSent(_))));
    assert_eq!(fake.count("PowerOnVM_Task"), 1);
}

#[tokio::test]
async fn a_refused_password_is_neither_tried_again_nor_shown() {
    let (fake, sessions) = (Fake::start(always_succeeds).await, Sessions::new(settings()));
    for _ in 0..3 {
        let error = fake.log_in(&sessions, "wrong").await.err().unwrap();
        assert_eq!(error.to_string(), r#"vCenter refused the login of "me": InvalidLogin: No: [hidden]"#);
    }
    assert_eq!(fake.count("Login"), 1);
    assert!(fake.log_in(&sessions, "right\r\n").await.is_ok());
}

#[tokio::test]
async fn logins_that_are_half_made_replaced_or_left_at_shutdown_are_ended() {
    let (fake, sessions) = (Fake::start(always_succeeds).await, Sessions::new(settings()));
    assert!(fake.log_in(&sessions, "cut").await.is_err());
    assert!(fake.state.lock().logins.is_empty());

    fake.log_in(&sessions, "old").await.unwrap();
    let session = fake.log_in(&sessions, "new").await.unwrap();
    fake.until(|fake| fake.state.lock().logins.len() == 1).await;

    session.module_exists("m").await.unwrap();
    sessions.logout_all().await;
    assert!(session.start_task(Verb::Query, &power_on()).await.is_err());
    assert!(fake.state.lock().logins.is_empty());
}

#[tokio::test]
async fn a_session_is_logged_out_once_nobody_uses_it() {
    let fake = Fake::start(always_succeeds).await;
    let sessions = Sessions::new(Settings { idle: Duration::from_millis(10), ..settings() });
    let session = fake.log_in(&sessions, "right").await.unwrap();
    sleep(Duration::from_millis(50)).await;
    session.start_task(Verb::Query, &power_on()).await.unwrap();
    drop(session);
    fake.until(|fake| fake.state.lock().logins.is_empty()).await;
}

#[tokio::test]
async fn only_a_definite_answer_means_that_a_task_or_module_is_absent() {
    let (_fake, session) = start(|request| match request.text_at("specSet/objectSet/obj") {
        Some("gone") => Answer::Fault("ManagedObjectNotFound"),
        Some("empty") => Answer::Return(String::new()),
        Some(_) => Answer::Fault("SystemError"),
        None => Answer::Http(if request.name.contains("/gone/") { 404 } else { 503 }, ""),
    })
    .await;
    assert_eq!(session.task(&MoRef::task("gone")).await, Ok(None));
    assert!(session.task(&MoRef::task("empty")).await.is_err());
    let error = session.task(&MoRef::task("other")).await.unwrap_err();
    assert!(error.is_fault("SystemError") && !error.to_string().contains("cookie-"));
    assert_eq!(session.module_exists("gone").await, Ok(false));
    assert!(session.module_exists("other").await.is_err() && session.module_exists("..").await.is_err());
}

#[tokio::test]
async fn a_running_clone_is_named_by_its_events_across_pages() {
    let (fake, session) = start(|request| {
        let clone = |id, source| {
            format!(
                r#"<objects><obj type="Task">{id}</obj><propSet><name>info</name><val>
                <descriptionId>VirtualMachine.clone</descriptionId><entity type="VirtualMachine">{source}</entity>
                <state>running</state><eventChainId>7</eventChainId></val></propSet></objects>"#
            )
        };
        Answer::Return(match request.name.as_str() {
            "RetrievePropertiesEx" => format!("<returnval><token>t</token>{}</returnval>", clone(1, "other")),
            "ContinueRetrievePropertiesEx" => format!("<returnval>{}</returnval>", clone(2, "vm-1")),
            _ => r#"<returnval xsi:type="VmBeingClonedEvent"><chainId>7</chainId><destName>a</destName></returnval>"#.into(),
        })
    })
    .await;
    let clones = session.recent_clones(Some(&MoRef::new("VirtualMachine", "vm-1"))).await.unwrap();
    let clones: Vec<_> =
        clones.iter().map(|clone| (&*clone.task.moref.id, clone.target_name.as_deref())).collect();
    assert_eq!(clones, [("2", Some("a"))]);
    assert_outline(
        &fake.state.lock().requests[2],
        "RetrievePropertiesEx(_this=PropertyCollector:pc specSet(propSet(type=Task pathSet=info)
           objectSet(obj=VirtualMachine:vm-1 skip=false
             selectSet:TraversalSpec(name=VirtualMachine type=VirtualMachine path=recentTask skip=false))
           objectSet(obj=TaskManager:tm skip=false
             selectSet:TraversalSpec(name=TaskManager type=TaskManager path=recentTask skip=false)))
           options(maxObjects=1000))",
    );
}

#[tokio::test]
async fn workers_that_join_one_group_at_once_lose_no_member() {
    let members = Mutex::new(String::new());
    let (_fake, session) = start(move |request| {
        let mut members = members.lock();
        if let Some(group) = request.at("spec/groupSpec/info") {
            members.clear();
            group.all("vm").for_each(|vm| vm.write(None, &mut members));
        } else if request.text_at("specSet/propSet/pathSet") == Some("configurationEx") {
            let group = format!(r#"<group xsi:type="ClusterVmGroup"><name>g</name>{members}</group>"#);
            return property(request, "configurationEx", &group);
        }
        always_succeeds(request)
    })
    .await;
    let cluster = MoRef::new("ClusterComputeResource", "c");
    let vms = ["1", "2", "3", "4"].map(|id| MoRef::new("VirtualMachine", id));
    let results = join_all(vms.iter().map(|vm| session.join_group(Verb::Query, &cluster, "g", vm))).await;
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert_eq!(session.groups(&cluster).await.unwrap().vms["g"].len(), vms.len());
}
