//! A VM's bootstrap data, and the `guestinfo` keys that carry it to the guest.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use keelson_core::Failure;

use super::Pass;
use crate::vcenter::Vm;

pub const METADATA_KEY: &str = "guestinfo.metadata";
const CLOUD_CONFIG_KEY: &str = "guestinfo.userdata";
const IGNITION_KEY: &str = "guestinfo.ignition.config.data";

/// The metadata document that a VM has. It is empty if the VM has none.
pub fn stored_metadata(vm: &Vm) -> Vec<u8> {
    unwrap_base64(vm.extra_config.get(METADATA_KEY).map_or(b"", String::as_bytes))
}

/// Bootstrap data. It does not implement `Debug`, because it contains the cluster's keys.
pub struct Bootstrap {
    key: &'static str,
    data: Vec<u8>,
}

impl Bootstrap {
    /// The data that the VM's `bootstrapRef` names, if it has one.
    pub async fn read(pass: &Pass) -> Result<Option<Self>, Failure> {
        let Some(reference) = &pass.object().spec.bootstrap_ref else { return Ok(None) };
        let key = pass.key().sibling(&reference.name);
        let unusable = |why: String| Failure::new("read the bootstrap data", format!("Secret {key} {why}"));
        let secret = pass.fetch::<Secret>(&key).await?.ok_or_else(|| unusable("does not exist".into()))?;
        Self::from_secret(&secret).map(Some).map_err(unusable)
    }

    fn from_secret(secret: &Secret) -> Result<Self, String> {
        let entry = |name| secret.data.as_ref()?.get(name).map(|bytes| bytes.0.as_slice());
        let key = match entry("format").unwrap_or_default().trim_ascii() {
            b"" | b"cloud-config" => CLOUD_CONFIG_KEY,
            b"ignition" => IGNITION_KEY,
            _ => return Err("has a `format` other than cloud-config or ignition".into()),
        };
        let value = entry("value").filter(|value| !value.is_empty()).ok_or("has no key `value`")?;
        Ok(Self { key, data: unwrap_base64(value) })
    }

    pub fn extra_config(&self) -> [(String, String); 2] {
        encode(self.key, &self.data)
    }
}

/// The two extraConfig entries for a `guestinfo` key: its value in base64, and its encoding.
pub fn encode(key: &str, data: &[u8]) -> [(String, String); 2] {
    [(key.into(), BASE64_STANDARD.encode(data)), (format!("{key}.encoding"), "base64".into())]
}

/// Removes all layers of base64, which some bootstrap providers add. This is safe, because no real
/// cloud-config or Ignition document is valid base64.
pub fn unwrap_base64(data: &[u8]) -> Vec<u8> {
    let mut data = data.to_vec();
    loop {
        let unbroken: Vec<u8> = data.iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n')).collect();
        match BASE64_STANDARD.decode(unbroken) {
            Ok(inner) if !inner.is_empty() => data = inner,
            _ => return data,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn from(entries: &[(&str, &str)]) -> Result<Bootstrap, String> {
        let data =
            entries.iter().map(|(name, text)| ((*name).to_owned(), ByteString(text.as_bytes().into())));
        Bootstrap::from_secret(&Secret { data: Some(data.collect()), ..Secret::default() })
    }

    #[test]
    fn data_ends_up_encoded_once_under_the_key_of_its_format() {
        let once = BASE64_STANDARD.encode("#cloud-config\n");
        let expected =
            |key: &str| [(key.to_owned(), once.clone()), (format!("{key}.encoding"), "base64".to_owned())];
        for value in ["#cloud-config\n", &format!("{once}\r\n"), &BASE64_STANDARD.encode(&once)] {
            assert_eq!(from(&[("value", value)]).unwrap().extra_config(), expected("guestinfo.userdata"));
        }
        let ignition = from(&[("value", &once), ("format", "ignition\n")]).unwrap();
        assert_eq!(ignition.extra_config(), expected("guestinfo.ignition.config.data"));
    }

    #[test]
    fn a_secret_without_data_or_of_another_format_is_refused() {
        assert!(from(&[("value", "")]).is_err() && from(&[("value", "#"), ("format", "shell")]).is_err());
    }
}
