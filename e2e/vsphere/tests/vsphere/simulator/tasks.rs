//! Tasks that take time, or fail.

use std::time::Duration;

use anyhow::{Context, Result};
use keelson_e2e_vsphere::vcsim::{
    Calls, FOLDER, Method, MethodFault, Outcome, Ref, TEMPLATE, USERNAME, VmSeed, Xml,
};
use keelson_harness::eventually;

use super::client::{Client, spec};

const PATHS: [&str; 3] = ["info.state", "info.result", "info.error"];

fn waiting(collector: &Ref, version: &str, seconds: u32) -> Xml {
    let options = Xml::new("options").leaf("maxWaitSeconds", seconds);
    Xml::call("WaitForUpdatesEx", collector).leaf("version", version).with(options)
}

/// The next update on a task in which it has this state.
async fn update(client: &Client, collector: &Ref, state: &str) -> Result<Xml> {
    let next = async || {
        let response = client.call(&waiting(collector, "1", 60)).await?;
        Ok(response.at("returnval/filterSet/objectSet").cloned().unwrap_or_default())
    };
    eventually(state, next, |update| update.property("info.state").is_some_and(|it| it.text == state)).await
}

#[tokio::test]
async fn a_held_clone_runs_without_a_vm_until_it_is_released() -> Result<()> {
    let client = Client::start().await?;
    let held = client.vcenter.hold_tasks(Calls::to(Method::CloneVm));

    let response = client.call(&client.cloning("node").await?).await?;

    assert_eq!(response.name, "CloneVM_TaskResponse");
    let task = response.reference("returnval").context("no task")?;
    assert_eq!(held.wait_for_tasks(1).await?, std::slice::from_ref(&task));
    let state = client.property(&task, "info.state").await?;
    assert_eq!((state.xsi_type.as_str(), state.text.as_str()), ("TaskInfoState", "running"));
    assert!(client.vcenter.vms().await?.is_empty());

    client.vcenter.terminate_sessions().await?;
    held.release().await?;

    let unauthenticated = client.retrieve(spec("Task", &PATHS, &task, None)).await?;
    assert_eq!(unauthenticated[0].at("propSet"), None);
    let mut client = client;
    client.log_in(keelson_e2e_vsphere::vcsim::PASSWORD).await?;
    let vms = client.vcenter.vms().await?;
    assert_eq!((vms.len(), vms[0].nics().len()), (1, 1));
    assert_eq!(client.property(&task, "info.state").await?.text, "success");
    assert_eq!(client.property(&task, "info.result").await?.reference(""), Some(vms[0].id.clone()));
    client.cloned("later").await?;
    client.vcenter.ensure_sound()
}

#[tokio::test]
async fn a_clone_whose_reply_is_lost_is_among_the_recent_tasks_once() -> Result<()> {
    let client = Client::start().await?;
    let held = client.vcenter.hold_tasks(Calls::to(Method::CloneVm));
    client.vcenter.inject(Calls::to(Method::CloneVm).after_work(Outcome::Cut));
    assert!(client.call(&client.cloning("node").await?).await.is_err());
    let (task, template) = (held.wait_for_tasks(1).await?.remove(0), client.template().await?);

    assert_eq!(client.property(&template, "recentTask").await?.texts("ManagedObjectReference"), [&task.id]);
    for state in ["running", "success"] {
        for start in [&client.vcenter.service("taskManager")?, &template] {
            let recent = client.retrieve(spec("Task", &["info"], start, Some("recentTask"))).await?;
            let infos = recent.iter().filter_map(|content| content.property("info"));
            let clones: Vec<_> = infos.filter(|info| info.text("descriptionId").contains(".clone")).collect();
            assert_eq!(clones.len(), 1, "{clones:?}");
            assert_eq!(
                ["key", "descriptionId", "entityName", "reason/userName", "state"]
                    .map(|path| clones[0].text(path)),
                [&task.id, "VirtualMachine.clone", TEMPLATE, USERNAME, state]
            );
        }
        held.release().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_filter_made_during_a_wait_reports_a_task_as_it_runs_and_ends() -> Result<()> {
    let client = Client::start().await?;
    let collector = client.create(&client.on("propertyCollector", "CreatePropertyCollector")?).await?;
    client.call(&waiting(&collector, "", 0)).await?;
    let held = client.vcenter.hold_tasks(Calls::to(Method::CloneVm));
    let task = client.create(&client.cloning("node").await?).await?;
    let filter = Xml::call("CreateFilter", &collector).with(spec("Task", &PATHS, &task, None));

    let (entered, _) = tokio::try_join!(update(&client, &collector, "running"), client.call(&filter))?;
    assert_eq!((entered.text("kind"), entered.property("info.result")), ("enter", None));

    let (ended, ()) = tokio::try_join!(update(&client, &collector, "success"), held.release())?;
    let vm = client.vcenter.vms().await?.remove(0);
    assert_eq!(ended.property("info.result").and_then(|result| result.reference("")), Some(vm.id));
    assert_eq!(client.call(&waiting(&collector, "1", 1)).await?.at("returnval"), None);
    Ok(())
}

#[tokio::test]
async fn a_list_view_reports_a_held_task_that_fails() -> Result<()> {
    let client = Client::start().await?;
    let collector = client.create(&client.on("propertyCollector", "CreatePropertyCollector")?).await?;
    let view = client.create(&client.on("viewManager", "CreateListView")?).await?;
    client
        .call(&Xml::call("CreateFilter", &collector).with(spec("Task", &PATHS, &view, Some("view"))))
        .await?;
    client.call(&waiting(&collector, "", 0)).await?;
    let vm = client.cloned("node").await?;
    let held = client.vcenter.hold_tasks(Calls::to(Method::PowerOnVm));
    let task = client.create(&Xml::call("PowerOnVM_Task", &vm)).await?;
    client.call(&Xml::call("ModifyListView", &view).link("add", &task)).await?;
    update(&client, &collector, "running").await?;

    held.fail(MethodFault::new("InsufficientResourcesFault", "No room")).await?;

    let ended = update(&client, &collector, "error").await?;
    let error = ended.property("info.error").context("no error")?;
    assert_eq!(error.text("localizedMessage"), "No room");
    assert!(!client.vcenter.vm(&vm).await?.is_on());
    Ok(())
}

#[tokio::test]
async fn tasks_can_be_slow_or_fail_at_once() -> Result<()> {
    let client = Client::start().await?;
    client.vcenter.fail_tasks(Calls::to(Method::CloneVm).times(1), MethodFault::new("NoDiskSpace", "Full"));
    let slow = client.vcenter.slow_tasks(Calls::to(Method::CloneVm), Duration::from_millis(100));
    let clone = client.cloning("node").await?;

    assert_eq!(client.run(&clone).await?.text("error/localizedMessage"), "Full");
    let task = client.create(&clone).await?;

    let state = async || client.property(&task, "info.state").await;
    eventually("the clone ends", state, |state| state.text == "success").await?;
    assert_eq!((slow.hits(), client.vcenter.vms_cloned()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_name_that_a_vm_or_a_running_clone_has_is_refused() -> Result<()> {
    let client = Client::start().await?;
    client.vcenter.add_vm(&VmSeed::named("taken")).await?;
    let folder = format!("{FOLDER}/elsewhere");
    client.vcenter.add_folder(&folder).await?;
    client.vcenter.add_vm(&VmSeed { folder, ..VmSeed::named("free") }).await?;
    let _held = client.vcenter.hold_tasks(Calls::to(Method::CloneVm).containing("coming"));
    client.call(&client.cloning("coming").await?).await?;

    for name in ["taken", "coming"] {
        let info = client.run(&client.cloning(name).await?).await?;
        assert_eq!(info.at("error/fault").map(|fault| fault.xsi_type.as_str()), Some("DuplicateName"));
    }
    assert_eq!((client.vcenter.calls_to(Method::CloneVm).len(), client.vcenter.vms_cloned()), (3, 0));

    client.cloned("free").await?;
    client.vcenter.configure(|settings| settings.allow_duplicate_names = true);
    client.cloned("taken").await?;
    assert_eq!(client.vcenter.vms().await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_hardware_upgrade_takes_effect_once() -> Result<()> {
    let client = Client::start().await?;
    let vm = client.cloned("node").await?;
    let upgrade = Xml::call("UpgradeVM_Task", &vm).leaf("version", "vmx-19");

    assert_eq!(client.run(&upgrade).await?.text("state"), "success");

    assert_eq!(client.vcenter.vm(&vm).await?.hardware_version, "vmx-19");
    assert_eq!(client.run(&upgrade).await?.text("state"), "error");
    Ok(())
}
