use super::*;

/// The providerSpec after a sync with the override on, or `None` if nothing is written.
fn overridden(pool: &Pool, drift: &Value) -> Option<Value> {
    let pool = Pool { overrides_platform: true, ..pool.clone() };
    let remote =
        [existing(&pool, 0, &json!({"spec": {"template": {"spec": {"providerSpec": {"value": drift}}}}}))];
    let steps = steps(&pool, &Owned::default(), &remote);
    (!steps.is_empty()).then(|| after(&steps, &remote).remove(0).spec.template.spec.provider_spec.value)
}

#[test]
fn zero_values_and_fields_that_the_cluster_manages_cause_no_write() {
    let drift = json!({
        "ami": {"id": "ami-updated"},
        "userDataSecret": {"name": "worker-user-data-managed"},
        "metadataServiceOptions": null,
        "blockDevices": [{"ebs": {"volumeType": "gp3", "volumeSize": 120, "encrypted": true}}],
    });
    assert_eq!(overridden(&pool(1, &["a"]), &drift), None);
}

#[test]
fn a_real_difference_is_written_and_unknown_fields_stay() {
    let data_disk = json!({"deviceName": "/dev/sdb", "ebs": {"volumeSize": 5}});
    let drift = json!({
        "instanceType": "t3.small",
        "placement": {"tenancy": "dedicated"},
        "subnet": {"id": "subnet-1", "filters": null},
        "blockDevices": [data_disk, {"ebs": {"volumeSize": 20, "throughputMib": 500}}],
    });
    let spec = overridden(&pool(1, &["a"]), &drift).unwrap();
    assert_eq!(
        (&spec["instanceType"], &spec["placement"]["tenancy"]),
        (&json!("m5.large"), &json!("dedicated"))
    );
    assert_eq!(
        spec["subnet"],
        wanted(&pool(1, &["a"]))[0].set.spec.template.spec.provider_spec.value["subnet"]
    );
    let root =
        json!({"ebs": {"volumeSize": 120, "volumeType": "gp3", "encrypted": true, "throughputMib": 500}});
    assert_eq!(spec["blockDevices"], json!([data_disk, root]));
}

#[test]
fn an_empty_spot_option_differs_from_none() {
    let (on_demand, mut spot) = (pool(1, &["a"]), pool(1, &["a"]));
    spot.aws.spot_market_options = read(json!({}));
    assert_eq!(
        overridden(&on_demand, &json!({"spotMarketOptions": {}})).unwrap().get("spotMarketOptions"),
        None
    );
    for drift in [json!(null), json!({"maxPrice": "1"})] {
        assert_eq!(
            overridden(&spot, &json!({"spotMarketOptions": drift})).unwrap()["spotMarketOptions"],
            json!({})
        );
    }
}

#[test]
fn a_named_ami_is_written_and_fields_of_the_wrong_type_are_replaced() {
    let mut pool = pool(1, &["a"]);
    pool.aws.ami_id = "ami-named".into();
    let spec = overridden(&pool, &json!({"ami": "text", "blockDevices": [7]})).unwrap();
    assert_eq!(
        (&spec["ami"], &spec["blockDevices"][0]["ebs"]["volumeSize"]),
        (&json!({"id": "ami-named"}), &json!(120))
    );
}
