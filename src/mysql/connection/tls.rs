//! The `mysql` client's `ssl-mode`s, as rustls configurations.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::urls::TlsFiles;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

impl SslMode {
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(match text.trim().to_lowercase().replace('-', "_").as_str() {
            "disabled" => Self::Disabled,
            "preferred" => Self::Preferred,
            "required" => Self::Required,
            "verify_ca" => Self::VerifyCa,
            "verify_identity" => Self::VerifyIdentity,
            _ => {
                return Err(format!(
                    "ssl-mode \"{text}\" is unknown. Use disabled, preferred, required, verify_ca or verify_identity"
                ));
            }
        })
    }
}

#[derive(Clone)]
pub struct Tls {
    pub mode: SslMode,
    pub config: Arc<ClientConfig>,
}

impl Tls {
    pub fn new(mode: SslMode, files: &TlsFiles) -> Result<Self, String> {
        let certificates = match (&files.authority, mode) {
            (Some(pem), _) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
            (None, SslMode::VerifyIdentity) => rustls_native_certs::load_native_certs().certs,
            (None, _) => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        if roots.is_empty() && mode >= SslMode::VerifyCa {
            return Err("this ssl-mode has no CA to verify with. Add ssl-ca=FILE, naming its PEM certificate".into());
        }
        #[expect(
            deprecated,
            reason = "it lacks post-quantum key exchange, but aws-lc spends 40 ms of each start on entropy"
        )]
        let mut provider = ring::default_provider();
        // The whole binlog passes through the cipher, on the server's one dump thread. This is the fastest.
        provider.cipher_suites.sort_by_key(|suite| *suite != ring::cipher_suite::TLS13_AES_128_GCM_SHA256);
        let verifier = Verifier { mode, roots, algorithms: provider.signature_verification_algorithms };
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match files.identity()? {
            Some((chain, key)) => config.with_client_auth_cert(chain, key).map_err(|error| {
                format!(
                    "ssl-cert cannot be used ({error}). Give an X.509 version 3 certificate, and its own key as ssl-key"
                )
            })?,
            None => config.with_no_client_auth(),
        };
        Ok(Self { mode, config: config.into() })
    }
}

/// Runs those of rustls's checks that the mode asks for.
#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = Result<T, rustls::Error>;

impl Verifier {
    /// A signature by an unverified certificate proves nothing, and the certificates that MySQL 5.7 makes for itself
    /// are too old for rustls to read.
    fn signature(&self, verify: impl FnOnce() -> Verdict<HandshakeSignatureValid>) -> Verdict<HandshakeSignatureValid> {
        if self.mode >= SslMode::VerifyCa { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if self.mode >= SslMode::VerifyCa {
            let parsed = certificate.try_into()?;
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.mode == SslMode::VerifyIdentity {
                rustls::client::verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signature(|| rustls::crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signature(|| rustls::crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
