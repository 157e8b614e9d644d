//! What MySQL's and Redis's URLs have in common. No message repeats a URL, since it holds a password.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use url::Url;

pub fn parse(text: &str, schemes: &[&str], form: &str) -> Result<Url, String> {
    let fault = |why: &str| format!("{why}. Write it as {form}, and percent-encode any of / ? # , % in the password");
    let url = Url::parse(text).map_err(|error| fault(&format!("it is not a valid URL ({error})")))?;
    if !schemes.contains(&url.scheme()) {
        return Err(format!("the URL must begin with {}://. Write it as {form}", schemes.join(":// or ")));
    }
    // An option's value may hold an @. Anywhere else after the host, it ends a password that ran on.
    let first_option = url.query().unwrap_or_default().split('=').next().unwrap_or_default();
    let password_ran_on = url.fragment().is_some() || url.path().contains('@') || first_option.contains('@');
    if password_ran_on || url.host().is_none() {
        return Err(fault("the URL's host is not valid"));
    }
    Ok(url)
}

/// The options after the `?`, by their names in `known`. A `+` stays a plus sign, and an `&` in a password needs no
/// escape unless a known option follows it.
pub fn options(url: &Url, known: &[&'static str]) -> Result<Vec<(&'static str, String)>, String> {
    let mut options = Vec::<(&str, String)>::new();
    for piece in url.query().into_iter().flat_map(|query| query.split('&')) {
        let (name, value) = piece.split_once('=').unwrap_or((piece, ""));
        let spelled = decode(name).to_lowercase().replace('_', "-");
        match (known.iter().find(|known| **known == spelled), options.last_mut()) {
            (Some(name), _) => options.push((name, decode(value))),
            (None, Some((last, password))) if last.ends_with("password") => *password += &format!("&{}", decode(piece)),
            (None, _) if piece.is_empty() => {}
            (None, _) => {
                let name = if url.query().is_some_and(|it| it.contains('@')) { "" } else { &format!(" \"{name}\"") };
                return Err(format!("the URL's option{name} is unknown. Use only {}", known.join(", ")));
            }
        }
    }
    Ok(options)
}

/// Without the brackets of an IPv6 address.
pub fn host(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_lowercase()
}

pub fn decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The PEM files that a URL's options name.
#[derive(Clone, Default)]
pub struct TlsFiles {
    pub authority: Option<Vec<u8>>,
    /// The client's certificate and its key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsFiles {
    pub fn read(options: &[(&str, String)]) -> Result<Self, String> {
        let read = |wanted: &str| {
            let path = options.iter().rfind(|(name, _)| *name == wanted).map(|(_, path)| path);
            let fault = |path, error| format!("cannot read {wanted} {path}: {error}. Name a PEM file");
            path.map(|path| std::fs::read(path).map_err(|error| fault(path, error))).transpose()
        };
        let client = match (read("ssl-cert")?, read("ssl-key")?) {
            (None, Some(_)) => return Err("ssl-key needs ssl-cert beside it".into()),
            // One file may hold both.
            (certificate, key) => certificate.map(|it| (it.clone(), key.unwrap_or(it))),
        };
        let files = Self { authority: read("ssl-ca")?, client };
        files.identity()?;
        Ok(files)
    }

    pub fn is_empty(&self) -> bool {
        self.authority.is_none() && self.client.is_none()
    }

    pub fn identity(&self) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>, String> {
        let Some((certificate, key)) = &self.client else { return Ok(None) };
        let chain: Vec<_> = CertificateDer::pem_slice_iter(certificate).flatten().collect();
        if chain.is_empty() {
            return Err("ssl-cert holds no certificate. Name a PEM file".into());
        }
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "there is no private key for ssl-cert. Give ssl-key, a PEM file without a passphrase")?;
        Ok(Some((chain, key)))
    }
}
