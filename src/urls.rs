//! What MySQL's and Redis's URLs have in common. No message repeats a URL, since it holds a password.

use url::Url;

pub fn parse(text: &str, schemes: &[&str], form: &str) -> Result<Url, String> {
    let fault = |why: &str| format!("{why}. Write it as {form}, and percent-encode any of / ? # , % in the password");
    let url = Url::parse(text).map_err(|error| fault(&format!("it is no URL ({error})")))?;
    if !schemes.contains(&url.scheme()) {
        return Err(format!("the URL must begin with {}://. Write it as {form}", schemes.join(":// or ")));
    }
    // An option's value may hold an @. Anywhere else after the host, it ends a password that ran on.
    let first_option = url.query().unwrap_or_default().split('=').next().unwrap_or_default();
    let password_ran_on = url.fragment().is_some() || url.path().contains('@') || first_option.contains('@');
    if password_ran_on || url.host().is_none() {
        return Err(fault("the URL's host cannot be made out"));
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
