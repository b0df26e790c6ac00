//! Keeps wrong passwords from locking an account.
//!
//! By default vCenter's single sign-on locks an account after five failures with less than three minutes
//! between them. That would also stop the cloud provider and CSI of every cluster that uses the account.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use keelson_core::KeyedLock;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{Credentials, Error, Result};

/// The most refusals in a row. One more would lock the account.
const MAX_STREAK: u32 = 4;
/// A streak ends after this long without a refusal. This and the next two constants are multiples of the
/// first delay.
const QUIET: u32 = 3;
const LONGEST_DELAY: u32 = 16;
const REMEMBERED: u32 = 2 * LONGEST_DELAY;
const MAX_EXPORTED_ACCOUNTS: usize = 100;

/// Milliseconds since 1970. It is wall-clock time, because other processes read it.
type Time = u128;

/// The refused logins of each account on each server.
pub struct Refusals {
    first_delay: Duration,
    accounts: Mutex<BTreeMap<String, Account>>,
    /// Serialises the logins of each account, so that each one sees the result of the one before.
    locks: KeyedLock<String>,
    changed: Notify,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Account {
    last_refused: Time,
    forget_at: Time,
    count: u32,
    streak: u32,
    passwords: BTreeMap<String, Refusal>,
}

#[derive(Deserialize, Serialize)]
struct Refusal {
    at: Time,
    /// vCenter's message, if it was this process that got the refusal.
    #[serde(skip)]
    text: Option<String>,
}

pub(super) struct LoginAttempt<'a> {
    user: &'a str,
    account: String,
    /// 16 bits of the password's digest. That is enough to notice a change, and too little to recover the
    /// password.
    password: String,
}

impl<'a> LoginAttempt<'a> {
    pub fn new(address: &str, credentials: &'a Credentials) -> Self {
        let short_digest = |text: String, bytes: usize| {
            BASE64_STANDARD_NO_PAD.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..bytes])
        };
        let user = match credentials.username.split_once('\\') {
            Some((domain, name)) => format!("{name}@{domain}"),
            None => credentials.username.clone(),
        };
        let account = short_digest(format!("{address} {}", user.to_lowercase()), 12);
        let password = short_digest(format!("{account} {}", credentials.password.expose_secret()), 2);
        Self { user: &credentials.username, account, password }
    }
}

impl Refusals {
    pub(super) fn new(first_delay: Duration) -> Self {
        Self { first_delay, accounts: Mutex::default(), locks: KeyedLock::default(), changed: Notify::new() }
    }

    /// Runs `log_in`, unless earlier refusals mean that this password must not be tried yet.
    pub(super) async fn guard<T>(
        &self,
        attempt: &LoginAttempt<'_>,
        log_in: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _lock = self.locks.lock(attempt.account.clone()).await;
        if let Some(text) = self.reason_to_wait(attempt, now()) {
            return Err(Error::Login { user: attempt.user.into(), text });
        }
        let login = log_in.await;
        match &login {
            Ok(_) => self.note_success(attempt),
            Err(Error::Login { text, .. }) => self.note_refusal(attempt, text, now()),
            Err(_) => {}
        }
        login
    }

    fn reason_to_wait(&self, attempt: &LoginAttempt<'_>, now: Time) -> Option<String> {
        let accounts = self.accounts.lock();
        let account = accounts.get(&attempt.account)?;
        let is_at_risk = account.streak >= MAX_STREAK && now < account.last_refused + self.delays(QUIET);
        let delay = self.delays(2u32.saturating_pow(account.count.saturating_sub(1)).min(LONGEST_DELAY));
        let Some(refusal) = account.passwords.get(&attempt.password) else {
            let text =
                "other passwords were just refused, so this one is delayed to avoid locking the account";
            return is_at_risk.then(|| text.into());
        };
        let text = refusal.text.as_deref().unwrap_or("this password was wrong a short while ago");
        (is_at_risk || now < refusal.at + delay).then(|| text.into())
    }

    fn note_refusal(&self, attempt: &LoginAttempt<'_>, text: &str, now: Time) {
        let mut accounts = self.accounts.lock();
        accounts.retain(|_, account| now < account.forget_at);
        let account = accounts.entry(attempt.account.clone()).or_default();
        let continues = now < account.last_refused + self.delays(QUIET);
        account.streak = if continues { account.streak.saturating_add(1) } else { 1 };
        account.count = account.count.saturating_add(1);
        (account.last_refused, account.forget_at) = (now, now + self.delays(REMEMBERED));
        account.passwords.retain(|_, refusal| now < refusal.at + self.delays(REMEMBERED));
        account.passwords.insert(attempt.password.clone(), Refusal { at: now, text: Some(text.into()) });
        self.changed.notify_one();
    }

    /// The account's count is kept, because another cluster may still have a wrong password for it.
    fn note_success(&self, attempt: &LoginAttempt<'_>) {
        if let Some(account) = self.accounts.lock().get_mut(&attempt.account) {
            account.passwords.remove(&attempt.password);
        }
    }

    fn delays(&self, count: u32) -> Time {
        self.first_delay.as_millis() * Time::from(count)
    }

    /// Returns once there has been a refusal since the last return.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// The latest refusals as JSON, for other processes. The JSON contains no server name and no user name.
    pub fn export(&self) -> String {
        let (accounts, now) = (self.accounts.lock(), now());
        let mut latest: Vec<_> = accounts.iter().filter(|(_, account)| now < account.forget_at).collect();
        latest.sort_by_key(|(_, account)| Reverse(account.last_refused));
        let latest: BTreeMap<_, _> = latest.into_iter().take(MAX_EXPORTED_ACCOUNTS).collect();
        serde_json::to_string(&latest).unwrap_or_default()
    }

    /// Merges in the newer refusals that another process exported. Invalid text and times far in the future
    /// are ignored, so that they cannot block a login.
    pub fn import(&self, text: &str) {
        let theirs: BTreeMap<String, Account> = serde_json::from_str(text).unwrap_or_default();
        let (mut accounts, latest) = (self.accounts.lock(), now() + self.delays(QUIET));
        for (key, account) in theirs {
            let is_newer = accounts.get(&key).is_none_or(|ours| ours.last_refused < account.last_refused);
            let mut times =
                account.passwords.values().map(|refusal| refusal.at).chain([account.last_refused]);
            if is_newer && times.all(|time| time <= latest) {
                accounts.insert(key, account);
            }
        }
    }
}

fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::Settings;
    use super::super::testing::seeded;
    use super::*;

    fn refusals() -> Refusals {
        Refusals::new(Settings::default().login_retry)
    }

    /// Whether the password is sent at this second. It is wrong.
    fn is_sent(refusals: &Refusals, user: &str, password: &str, second: u32) -> bool {
        let (credentials, now) = (Credentials::new(user, password), Time::from(second) * 1000);
        let attempt = LoginAttempt::new("vc", &credentials);
        let is_sent = refusals.reason_to_wait(&attempt, now).is_none();
        if is_sent {
            refusals.note_refusal(&attempt, "wrong", now);
        }
        is_sent
    }

    #[test]
    fn the_delay_starts_at_a_minute_and_doubles_to_sixteen_however_the_user_is_spelled() {
        let (refusals, users) = (refusals(), ["me@lab", "Me@LAB", "lab\\me"]);
        let tries = (0..3000).zip(users.iter().cycle());
        let sent = tries.filter(|(second, user)| is_sent(&refusals, user, "old", *second));
        assert_eq!(sent.map(|(second, _)| second / 60).collect::<Vec<_>>(), [0, 1, 3, 7, 15, 31, 47]);
        assert!(is_sent(&refusals, "me@lab", "new", 3000) && is_sent(&refusals, "you@lab", "old", 3000));
    }

    #[test]
    fn another_process_holds_back_the_same_password_and_no_other() {
        let (first, second) = (refusals(), refusals());
        let (wrong, changed) = (Credentials::new("me", "hunter2"), Credentials::new("me", "changed"));
        first.note_refusal(&LoginAttempt::new("vc", &wrong), "wrong", now());
        second.import("{");
        second.import(&first.export());
        let is_held =
            |credentials| second.reason_to_wait(&LoginAttempt::new("vc", credentials), now()).is_some();
        assert_eq!((is_held(&wrong), is_held(&changed)), (true, false));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_sequence_of_passwords_makes_five_failures_in_a_row(
            tries in prop::collection::vec((0..8u8, 0..100u32), 0..200),
        ) {
            let (refusals, mut second, mut sent) = (refusals(), 0, Vec::new());
            for (password, pause) in tries {
                second += pause;
                sent.extend(is_sent(&refusals, "me", &password.to_string(), second).then_some(second));
            }
            prop_assert!(sent.chunk_by(|a, b| b - a < 180).all(|streak| streak.len() < 5), "{sent:?}");
        }
    }
}
