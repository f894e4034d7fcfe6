//! Whether and how a session is encrypted.

use std::path::PathBuf;

use mysql_async::{ClientIdentity, SslOpts};
use tidewire_sdk::Secret;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    #[default]
    Disabled,
    /// If the server offers it.
    Preferred,
    /// With any certificate.
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub mode: TlsMode,
    /// A PEM file of the only authorities to trust. Without one, the system's are trusted.
    pub authorities: Option<PathBuf>,
    /// A PKCS #12 file with the client's certificate, and its password.
    pub identity: Option<(PathBuf, Secret)>,
}

impl Tls {
    pub(crate) fn options(&self) -> Option<SslOpts> {
        let identity = self.identity.as_ref().map(|(file, password)| {
            ClientIdentity::new(file.clone().into()).with_password(password.expose().to_owned())
        });
        let options = SslOpts::default()
            .with_root_certs(self.authorities.iter().map(|file| file.clone().into()).collect())
            .with_disable_built_in_roots(self.authorities.is_some())
            .with_client_identity(identity)
            .with_danger_accept_invalid_certs(self.mode < TlsMode::VerifyCa)
            .with_danger_skip_domain_validation(self.mode < TlsMode::VerifyIdentity);
        (self.mode != TlsMode::Disabled).then_some(options)
    }
}
