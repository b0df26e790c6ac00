//! Tests the Equinix Metal simulator itself, so that scenarios can rely on it.

mod checker;
mod faults;

use std::time::Duration;

use anyhow::{Context, Result};
use keelson_e2e_packet::metal::{DeviceSeed, Failure, HELD, IpSeed, ReservationState, Settings, Simulator};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

const PLAN: &str = "c3.small.x86";

struct Api {
    metal: Simulator,
    project: String,
    key: String,
    http: reqwest::Client,
}

impl Api {
    async fn start(settings: Settings) -> Result<Self> {
        Self::of(Simulator::start(settings).await?)
    }

    fn of(metal: Simulator) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(120));
        Ok(Self { project: metal.add_project(), key: metal.api_key(), http: http.build()?, metal })
    }

    /// A path without a leading slash is relative to the project.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let project =
            if path.starts_with('/') { String::new() } else { format!("/projects/{}/", self.project) };
        self.http
            .request(method, format!("{}{project}{path}", self.metal.url()))
            .header("X-Auth-Token", &self.key)
    }

    async fn get(&self, path: &str) -> Result<Reply> {
        send(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: Value) -> Result<Reply> {
        send(self.request(Method::POST, path).json(&body)).await
    }

    async fn delete(&self, path: &str) -> Result<Reply> {
        send(self.request(Method::DELETE, path)).await
    }

    /// A valid device request with `changes` applied. A null removes the field.
    fn order(&self, changes: &Value) -> RequestBuilder {
        let valid = json!({"plan": PLAN, "operating_system": "ubuntu_22_04", "metro": "da"});
        let fields = [&valid, changes].into_iter().filter_map(Value::as_object).flatten();
        let mut body: std::collections::BTreeMap<_, _> = fields.collect();
        body.retain(|_, value| !value.is_null());
        self.request(Method::POST, "devices").json(&body)
    }

    async fn create(&self, changes: Value) -> Result<Reply> {
        send(self.order(&changes)).await
    }

    fn seed(&self) -> Result<(String, String)> {
        let id = self.metal.add_device(&self.project, DeviceSeed::default())?;
        Ok((format!("/devices/{id}"), id))
    }

    #[track_caller]
    fn assert_conforms(&self) {
        assert_eq!(self.metal.violations(), [""; 0]);
    }
}

struct Reply {
    status: u16,
    body: Value,
}

impl Reply {
    fn text(&self, field: &str) -> &str {
        self.body[field].as_str().unwrap_or_default()
    }

    fn path(&self) -> &str {
        self.text("href").trim_start_matches("/metal/v1")
    }

    fn count(&self, field: &str) -> Option<usize> {
        self.body[field].as_array().map(Vec::len)
    }

    #[track_caller]
    fn assert_refused(&self, status: u16, text: &str) {
        let error = self.body["errors"][0].as_str().unwrap_or_default();
        assert!(self.status == status && error.contains(text), "{} {}", self.status, self.body);
    }
}

async fn send(request: RequestBuilder) -> Result<Reply> {
    let response = request.send().await?;
    response.headers().get("x-request-id").context("no request ID")?;
    let status = response.status().as_u16();
    Ok(Reply { status, body: if status == 204 { Value::Null } else { response.json().await? } })
}

#[tokio::test]
async fn a_device_goes_through_its_life_cycle() -> Result<()> {
    let api = Api::start(Settings::held()).await?;
    let created = api.create(json!({"hostname": "a", "tags": ["t"], "userdata": "#cloud-config"})).await?;
    assert_eq!(
        (created.status, created.text("state"), created.count("ip_addresses")),
        (201, "queued", Some(0))
    );
    let device = created.path();

    api.metal.configure(|settings| settings.queued = Duration::ZERO);
    assert_eq!(api.get(device).await?.text("state"), "provisioning");
    api.delete(&format!("{device}?force_delete=true")).await?.assert_refused(422, "while it is provisioning");

    api.metal.configure(|settings| settings.provisioning = Duration::from_millis(20));
    tokio::time::sleep(Duration::from_millis(20)).await;
    let active = api.get(device).await?;
    assert_eq!((active.text("state"), active.text("userdata")), ("active", "#cloud-config"));
    assert_ne!(active.text("root_password"), "");
    let addresses = active.body["ip_addresses"].as_array().unwrap().iter();
    let addresses: Value = addresses.map(|ip| json!([ip["address"], ip["public"]])).collect();
    assert_eq!(addresses, json!([["127.64.0.1", true], ["2001:db8::1", true], ["10.64.0.1", false]]));

    assert_eq!(api.delete(device).await?.status, 204);
    assert_eq!(api.get("devices").await?.body["devices"][0]["state"], "deprovisioning");
    api.metal.configure(|settings| settings.deprovisioning = Duration::ZERO);
    api.get(device).await?.assert_refused(404, "Not found");
    assert_eq!((api.metal.devices(&api.project).len(), api.metal.devices_created()), (0, 1));

    api.metal.configure(|settings| {
        settings.provisioning = HELD;
        settings.refuse_delete_while_provisioning = false;
    });
    assert_eq!(api.delete(api.create(json!({})).await?.path()).await?.status, 204);
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn a_test_sets_states_and_fails_provisionings() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let (device, id) = api.seed()?;
    for state in ["provisioning", "hibernating"] {
        api.metal.set_device_state(&id, state)?;
        assert_eq!(api.get(&device).await?.text("state"), state);
    }
    for (failure, status, state, listed) in [
        (Failure::Forbidden, 403, "", 1),
        (Failure::NotFound, 404, "", 1),
        (Failure::StaysFailed, 200, "failed", 2),
    ] {
        let (device, id) = api.seed()?;
        api.metal.fail_provisioning(&id, failure)?;
        let read = api.get(&device).await?;
        assert_eq!((read.status, read.text("state")), (status, state));
        assert_eq!(api.get("devices").await?.count("devices"), Some(listed));
    }
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn only_the_current_key_is_accepted() -> Result<()> {
    let mut api = Api::start(Settings::default()).await?;
    let key = api.metal.rotate_api_key();
    assert_eq!((api.create(json!({})).await?.status, api.metal.devices_created()), (401, 0));
    api.key = key;
    assert_eq!(api.create(json!({})).await?.status, 201);
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn lists_are_paged_filtered_and_kept_to_their_project() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    api.metal.add_device(&api.metal.add_project(), DeviceSeed::tagged(["n:7"]))?;
    for number in 0..105 {
        api.metal.add_device(&api.project, DeviceSeed::tagged([format!("n:{number}")]))?;
    }
    for (query, count, last) in [
        ("", 10, 11),
        ("per_page=1000", 100, 2),
        ("per_page=100&page=2", 5, 2),
        ("page=12", 0, 11),
        ("tag=n:7", 1, 1),
    ] {
        let list = api.get(&format!("devices?{query}")).await?;
        assert_eq!(
            (list.count("devices"), &list.body["meta"]["last_page"]),
            (Some(count), &json!(last)),
            "{query}"
        );
    }
    let next = format!("/metal/v1/projects/{}/devices?per_page=2&page=2", api.project);
    assert_eq!(api.get("devices?per_page=2").await?.body["meta"]["next"]["href"], next);
    api.get("/projects/00000000-0000-4000-8000-000000000000/devices").await?.assert_refused(404, "Not found");
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn nested_objects_follow_include_and_exclude() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let plain = api.create(json!({"metro": null, "facility": ["sv16"]})).await?;
    assert_eq!(json!([plain.body["facility"]["code"], plain.body["metro"]["code"]]), json!(["sv16", "sv"]));
    assert_eq!(plain.body["project"], json!({"href": format!("/metal/v1/projects/{}", api.project)}));
    let shaped = api.get(&format!("{}?include=project&exclude=facility,plan", plain.path())).await?.body;
    assert_eq!(shaped["project"]["id"], api.project);
    assert_eq!(shaped["facility"], json!({"href": plain.body["facility"]["href"]}));
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn invalid_orders_are_refused() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    for (changes, text) in [
        (json!({"plan": "tiny"}), "valid plan"),
        (json!({"operating_system": "beos"}), "valid operating system"),
        (json!({"metro": "zz"}), "valid metro"),
        (json!({"metro": null, "facility": ["zz1"]}), "valid facility"),
        (json!({"metro": null}), "Exactly one"),
        (json!({"facility": ["da11"]}), "Exactly one"),
        (json!({"billing_cycle": "weekly"}), "Billing cycle"),
        (json!({"ipxe_script_url": "http://127.0.0.1/boot"}), "custom_ipxe"),
        (json!({"tags": ["x".repeat(81)]}), "Tags must be 1-80 characters"),
        (json!({"tags": "x"}), "invalid type"),
    ] {
        api.create(changes).await?.assert_refused(422, text);
    }
    api.metal.configure(|settings| settings.refuse_facilities = true);
    api.create(json!({"metro": null, "facility": ["da11"]})).await?.assert_refused(422, "use a metro");
    api.metal.set_ssh_keys(&api.project, &[])?;
    api.create(json!({})).await?.assert_refused(422, "SSH key");
    assert_eq!(api.metal.devices_created(), 0);

    api.create(json!({"no_ssh_keys": true, "tags": ["x".repeat(80)]})).await?;
    api.create(json!({"ssh_keys": [{"key": "k", "label": "l"}]})).await?;
    let keys: Vec<_> = api.metal.devices(&api.project).into_iter().map(|device| device.ssh_keys).collect();
    assert_eq!(keys, [vec![], vec!["k"]]);
    Ok(())
}

#[tokio::test]
async fn stock_and_reservations_run_out_and_come_back() -> Result<()> {
    let api = Api::start(Settings { wiping: HELD, ..Settings::default() }).await?;
    api.metal.set_stock("da", PLAN, 1)?;
    let on_demand = api.create(json!({})).await?;
    api.create(json!({})).await?.assert_refused(422, "da11 has no provisionable c3.small.x86 servers");

    let id = api.metal.add_reservation(&api.project, "da6", PLAN)?;
    let reserve = |id: &str| api.create(json!({"hardware_reservation_id": id}));
    api.create(json!({"hardware_reservation_id": id, "metro": "sv"}))
        .await?
        .assert_refused(422, "another plan");
    let reserved = reserve("next-available").await?;
    assert_eq!(api.metal.device(reserved.text("id")).unwrap().reservation.as_ref(), Some(&id));
    reserve("next-available").await?.assert_refused(503, "no available hardware reservations");
    let all = api.get("hardware-reservations").await?;
    assert_eq!(all.body["hardware_reservations"][0]["provisionable"], false);

    api.delete(reserved.path()).await?;
    assert_eq!(api.metal.reservation_state(&id)?, ReservationState::Wiping);
    reserve(&id).await?.assert_refused(422, "Server is not provisionable");
    let free = || api.get("hardware-reservations?provisionable=only");
    assert_eq!(free().await?.count("hardware_reservations"), Some(0));
    api.metal.configure(|settings| settings.wiping = Duration::ZERO);
    assert_eq!(free().await?.count("hardware_reservations"), Some(1));
    assert_eq!(reserve(&id).await?.body["facility"]["code"], "da6");

    api.delete(on_demand.path()).await?;
    assert_eq!(api.create(json!({})).await?.status, 201);
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn an_elastic_ip_is_reserved_assigned_and_freed() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let order = json!({"type": "public_ipv4", "quantity": 1, "facility": "da11", "tags": ["vip"]});
    let ip = api.post("ips", order).await?;
    let (device, _) = api.seed()?;
    let ips_of_device = format!("{device}/ips");
    let assign = || api.post(&ips_of_device, json!({"address": ip.text("address")}));
    let assignment = assign().await?;
    assign().await?.assert_refused(422, "taken");
    assert_eq!(api.get(&device).await?.body["ip_addresses"][3]["address"], ip.text("address"));
    let listed = api.get("ips").await?.body;
    assert_eq!(listed["ip_addresses"][0]["assignments"], json!([{"href": assignment.text("href")}]));
    let listed = api.get("ips?include=assignments").await?.body;
    assert_eq!(listed["ip_addresses"][0]["assignments"], json!([assignment.body]));

    assert_eq!(api.delete(assignment.path()).await?.status, 204);
    assert_eq!(assign().await?.status, 201);
    api.delete(&device).await?;
    assert_eq!(api.metal.ips(&api.project)[0].assignment, None);
    assert_eq!(api.get(ip.path()).await?.text("address"), ip.text("address"));
    assert_eq!(api.delete(ip.path()).await?.status, 204);
    api.get(ip.path()).await?.assert_refused(404, "Not found");
    api.delete(ip.path()).await?.assert_refused(404, "Not found");
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn seeded_ips_are_listed_by_type_and_count_against_the_quota() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    api.metal.add_ip(&api.project, IpSeed { kind: "vrf".into(), ..IpSeed::default() })?;
    let ip = api
        .metal
        .add_ip(&api.project, IpSeed { assigned_to: Some(api.seed()?.1), ..IpSeed::tagged(["a"]) })?;
    api.metal.set_ip_tags(&ip.id, &["b"])?;
    let vrf = &api.get("ips?types=vrf&types=public_ipv4").await?.body["ip_addresses"][0];
    assert!(vrf["vrf"].is_object() && vrf["assignments"].is_null(), "{vrf}");
    assert_eq!(api.get("ips?types=public_ipv4").await?.body["ip_addresses"][0]["tags"], json!(["b"]));

    api.metal.set_ip_quota(&api.project, 1)?;
    let reserve = |fail: bool| {
        api.post(
            "ips",
            json!({"type": "public_ipv4", "quantity": 1, "metro": "DA", "fail_on_approval_required": fail}),
        )
    };
    reserve(true).await?.assert_refused(422, "quota");
    let pending = reserve(false).await?;
    assert_eq!((pending.text("state"), pending.text("address")), ("pending", ""));
    api.metal.remove_ip(&ip.id)?;
    assert!(reserve(true).await?.text("address").starts_with("127."));
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn a_bgp_session_needs_the_project_config_and_is_made_once() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let (device, id) = api.seed()?;
    let sessions = format!("{device}/bgp/sessions");
    let open = || api.post(&sessions, json!({"address_family": "ipv4"}));
    assert_eq!(api.get("bgp-config").await?.body, json!({}));
    open().await?.assert_refused(422, "not enabled");

    assert_eq!(
        api.post("bgp-configs", json!({"deployment_type": "local", "asn": u32::MAX})).await?.status,
        204
    );
    assert_eq!(api.get("bgp-config").await?.text("status"), "enabled");
    assert_eq!(api.metal.bgp_config(&api.project)?.unwrap().asn, u32::MAX);
    assert_eq!(open().await?.status, 201);
    open().await?.assert_refused(422, "already has session");
    assert_eq!(api.get(&sessions).await?.count("bgp_sessions"), Some(1));
    api.metal.remove_device(&id)?;
    api.get(&sessions).await?.assert_refused(403, "not authorized");
    api.assert_conforms();

    let weak = json!({"deployment_type": "local", "asn": 1, "md5": "alllowercase1"});
    api.post("bgp-configs", weak).await?.assert_refused(422, "Md5");
    Ok(())
}
