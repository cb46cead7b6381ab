//! How to reach and log in to Neutron and Octavia: `[neutron]` and `[service_auth]`.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;

use secrecy::{ExposeSecret, SecretString};

use super::catalog::Preference;
use super::error::ConfigError;
use super::options::DEFAULT;
use super::store::Store;
use super::value::Value;
use crate::refusals::Refusals;

const NEUTRON: &str = "neutron";
const SERVICE_AUTH: &str = "service_auth";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// How to reach one OpenStack service.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServiceConfig {
    pub(crate) access: Access,
    pub(crate) tls: Https,
    pub(crate) timeout: Duration,
}

impl ServiceConfig {
    /// Keystone counts wrong passwords by user, whichever client sends them.
    pub(super) fn share_refusals_with(&mut self, other: &Self) {
        if let (Access::Keystone(own), Access::Keystone(other)) = (&mut self.access, &other.access)
            && own.credentials == other.credentials
        {
            own.refusals = other.refusals.clone();
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Access {
    /// A service that runs without Keystone.
    Anonymous(Url),
    Keystone(Box<Login>),
}

#[derive(Clone, Debug)]
pub(crate) struct Login {
    pub auth_url: Url,
    pub credentials: Credentials,
    pub refusals: Arc<Refusals>,
    pub preference: Preference,
    /// Used in place of the catalog.
    pub endpoint: Option<Url>,
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        (&self.auth_url, &self.credentials, &self.preference, &self.endpoint)
            == (&other.auth_url, &other.credentials, &other.preference, &other.endpoint)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Credentials {
    Password { user: Named, password: Secret, scope: Scope },
    ApplicationId { id: String, secret: Secret },
    ApplicationName { name: String, user: Named, secret: Secret },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The user's default project.
    Default,
    Project(Named),
    Domain(Domain),
    Trust(String),
    System,
}

/// A user or a project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Named {
    Id(String),
    Name(String, Domain),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Domain {
    Id(String),
    Name(String),
}

/// Text that `Debug` does not show.
#[derive(Clone, Debug)]
pub(crate) struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Https {
    pub cafile: Option<PemFile>,
    pub certfile: Option<PemFile>,
    pub keyfile: Option<PemFile>,
    pub insecure: bool,
    pub only_tls13: bool,
}

/// A path, and the option that named it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PemFile {
    pub option: String,
    pub path: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Anonymous,
    Password,
    Application,
}

/// Sections that are searched in turn.
struct Sections<'a> {
    store: &'a Store,
    first: String,
    fallback: Option<String>,
}

impl<'a> Sections<'a> {
    fn only(store: &'a Store, group: &str) -> Self {
        Self { store, first: group.to_owned(), fallback: None }
    }

    /// The section that holds a group's type and credentials.
    fn auth_of(store: &'a Store, group: &str) -> Result<Self, ConfigError> {
        let moved = store.get(group, "auth_section")?.string()?;
        let moved = moved.map(|name| if name == DEFAULT { name } else { name.to_lowercase() });
        Ok(Self::only(store, moved.as_deref().unwrap_or(group)))
    }

    fn get(&self, name: &str) -> Result<Value<'a>, ConfigError> {
        let inherited = self.fallback.as_ref().filter(|_| !self.store.is_set(&self.first, name));
        self.store.get(inherited.unwrap_or(&self.first), name)
    }

    /// As `get`, but the first section's deprecated option beats the fallback.
    fn get_or_former(&self, name: &str, former: &str) -> Result<Value<'a>, ConfigError> {
        let has = |name| self.store.is_set(&self.first, name);
        if self.first == NEUTRON && !has(name) && has(former) { self.get(former) } else { self.get(name) }
    }

    fn string(&self, name: &str) -> Result<Option<String>, ConfigError> {
        self.get(name)?.string()
    }

    fn error(&self, cause: impl fmt::Display) -> ConfigError {
        let fallback = self.fallback.as_ref().map(|group| format!(" (completed from [{group}])")).unwrap_or_default();
        ConfigError::new(format!("[{}]{fallback}: {cause}", self.first))
    }

    fn secret(&self, name: &str) -> Result<Secret, ConfigError> {
        self.string(name)?.map(Secret::from).ok_or_else(|| self.error(format!("{name} is not set")))
    }

    fn domain(&self, prefix: &str) -> Result<Option<Domain>, ConfigError> {
        let (id, name) = (self.string(&format!("{prefix}_id"))?, self.string(&format!("{prefix}_name"))?);
        Ok(id.map(Domain::Id).or(name.map(Domain::Name)))
    }

    fn named(&self, kind: &str, name_option: &str) -> Result<Option<Named>, ConfigError> {
        if let Some(id) = self.string(&format!("{kind}_id"))? {
            return Ok(Some(Named::Id(id)));
        }
        let Some(name) = self.string(name_option)? else { return Ok(None) };
        let domain = self.domain(&format!("{kind}_domain"))?.or(self.domain("default_domain")?);
        let missing = || self.error(format!("{name_option} needs {kind}_domain_name or {kind}_domain_id"));
        Ok(Some(Named::Name(name, domain.ok_or_else(missing)?)))
    }

    fn user(&self) -> Result<Named, ConfigError> {
        self.named("user", "username")?.ok_or_else(|| self.error("neither username nor user_id is set"))
    }

    fn scope(&self) -> Result<Scope, ConfigError> {
        let mut scopes = [
            self.named("project", "project_name")?.map(Scope::Project),
            self.domain("domain")?.map(Scope::Domain),
            self.string("trust_id")?.map(Scope::Trust),
            self.string("system_scope")?.map(|_| Scope::System),
        ]
        .into_iter()
        .flatten();
        match (scopes.next(), scopes.next()) {
            (scope, None) => Ok(scope.unwrap_or(Scope::Default)),
            _ => Err(self.error("the scope is ambiguous: set only one of project_*, domain_*, trust_id, system_scope")),
        }
    }

    fn credentials(&self, method: Method) -> Result<Credentials, ConfigError> {
        if method == Method::Password {
            let (user, password) = (self.user()?, self.secret("password")?);
            return Ok(Credentials::Password { user, password, scope: self.scope()? });
        }
        let secret = self.secret("application_credential_secret")?;
        match (self.string("application_credential_id")?, self.string("application_credential_name")?) {
            (Some(id), _) => Ok(Credentials::ApplicationId { id, secret }),
            (None, Some(name)) => Ok(Credentials::ApplicationName { name, user: self.user()?, secret }),
            (None, None) => Err(self.error("neither application_credential_id nor application_credential_name is set")),
        }
    }

    fn method(&self) -> Result<Option<Method>, ConfigError> {
        let value = self.get("auth_type")?;
        match value.string()?.as_deref() {
            None => Ok(None),
            Some("none") => Ok(Some(Method::Anonymous)),
            Some("password" | "v3password") => Ok(Some(Method::Password)),
            Some("v3applicationcredential") => Ok(Some(Method::Application)),
            Some(other) => Err(value.error(format!(
                "{other:?} is not supported; use password, v3password, v3applicationcredential or none"
            ))),
        }
    }

    fn https(&self) -> Result<Https, ConfigError> {
        let file = |value: Value| Ok(value.path()?.map(|path| PemFile { option: value.option, path }));
        let version = self.get("tls_min_version")?;
        let only_tls13 = match version.string()?.as_deref() {
            None | Some("1.2") => false,
            Some("1.3") => true,
            Some(_) => return Err(version.error("expected 1.2 or 1.3")),
        };
        let bundle = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].into_iter().find_map(|name| {
            let path = self.store.env.get(name).filter(|path| !path.is_empty())?;
            Some(PemFile { option: name.to_owned(), path: path.into() })
        });
        Ok(Https {
            cafile: file(self.get_or_former("cafile", "ca_certificates_file")?)?.or(bundle),
            certfile: file(self.get("certfile")?)?,
            keyfile: file(self.get("keyfile")?)?,
            insecure: self.get("insecure")?.boolean()?,
            only_tls13,
        })
    }
}

pub(super) fn octavia(store: &Store) -> Result<ServiceConfig, ConfigError> {
    let auth = Sections::auth_of(store, SERVICE_AUTH)?;
    // `endpoint_override` in this section has never meant Octavia's own API.
    resolve(&Sections::only(store, SERVICE_AUTH), &auth, auth.method()?, None, [SERVICE_AUTH, NEUTRON])
}

pub(super) fn neutron(store: &Store) -> Result<ServiceConfig, ConfigError> {
    let mut session = Sections::only(store, NEUTRON);
    let mut auth = Sections::auth_of(store, NEUTRON)?;
    let shared = || Sections::auth_of(store, SERVICE_AUTH);
    let method = if store.is_set(&auth.first, "auth_type") { auth.method()? } else { shared()?.method()? };
    let required: &[&str] = match method {
        None | Some(Method::Anonymous) => &[],
        Some(Method::Password) => &["auth_url"],
        Some(Method::Application) => &["auth_url", "application_credential_secret"],
    };
    for name in required {
        if auth.string(name)?.is_none() {
            auth.fallback = Some(shared()?.first);
            session.fallback = Some(SERVICE_AUTH.to_owned());
            break;
        }
    }
    let endpoint = session.get_or_former("endpoint_override", "endpoint")?.url()?;
    resolve(&session, &auth, method, endpoint, [NEUTRON, SERVICE_AUTH])
}

fn resolve(
    session: &Sections,
    auth: &Sections,
    method: Option<Method>,
    endpoint: Option<Url>,
    catalog_sections: [&'static str; 2],
) -> Result<ServiceConfig, ConfigError> {
    let access = match method {
        None => Access::Anonymous(endpoint.ok_or_else(|| auth.error("auth_type is not set"))?),
        Some(Method::Anonymous) => {
            let endpoint = endpoint.or(auth.get("endpoint")?.url()?);
            Access::Anonymous(endpoint.ok_or_else(|| auth.error("auth_type none needs an endpoint"))?)
        }
        Some(method) => Access::Keystone(Box::new(Login {
            auth_url: auth.get("auth_url")?.url()?.ok_or_else(|| auth.error("auth_url is not set"))?,
            credentials: auth.credentials(method)?,
            refusals: Arc::default(),
            preference: Preference::read(session.store, catalog_sections)?,
            endpoint,
        })),
    };
    let timeout = session.get("timeout")?.seconds()?.unwrap_or(DEFAULT_TIMEOUT);
    Ok(ServiceConfig { access, tls: session.https()?, timeout })
}
