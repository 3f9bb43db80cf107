//! Gives rustls-webpki's verdict on certificate chains, as a rustls client and server would reach it.
//!
//! Each line of input is a chain, leaf first, then a space and the roots: DER in hex, joined by commas.
//! Each line of output is `ok`, or the error.

use rustls_pki_types::{CertificateDer, UnixTime};
use webpki::{anchor_from_trusted_cert, EndEntityCert, Error, KeyUsage, ALL_VERIFICATION_ALGS};

fn main() {
    for line in std::io::stdin().lines() {
        let line = line.expect("input is text");
        let (chain, roots) = line.split_once(' ').expect("a line has a chain and roots");
        match verify(&decode(chain), &decode(roots)) {
            Ok(()) => println!("ok"),
            Err(error) => println!("{error:?}"),
        }
    }
}

fn verify(chain: &[CertificateDer], roots: &[CertificateDer]) -> Result<(), Error> {
    // ztunnel passes over a root that it cannot parse.
    let anchors: Vec<_> = roots.iter().filter_map(|root| anchor_from_trusted_cert(root).ok()).collect();
    let leaf = EndEntityCert::try_from(&chain[0])?;
    for usage in [KeyUsage::server_auth(), KeyUsage::client_auth()] {
        leaf.verify_for_usage(ALL_VERIFICATION_ALGS, &anchors, &chain[1..], UnixTime::now(), usage, None, None)?;
    }
    Ok(())
}

fn decode(list: &str) -> Vec<CertificateDer<'static>> {
    let octet = |hex: &str, at: usize| u8::from_str_radix(&hex[at..at + 2], 16).expect("certificates are in hex");
    let der = |hex: &str| (0..hex.len()).step_by(2).map(|at| octet(hex, at)).collect::<Vec<_>>();
    list.split(',').map(|hex| der(hex).into()).collect()
}
