//! A user's own CA.

use raftwright::Config;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose::*, IsCa,
    KeyPair,
};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The root's certificate.
    pub pem: String,
    /// What follows an issued certificate.
    intermediates: String,
}

/// All as PEM.
#[derive(Clone)]
pub struct Issued {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let issuer =
            CertifiedIssuer::self_signed(authority(name), KeyPair::generate().unwrap()).unwrap();
        Self { pem: issuer.pem(), issuer, intermediates: String::new() }
    }

    pub fn intermediate(&self) -> Self {
        let key = KeyPair::generate().unwrap();
        let issuer = CertifiedIssuer::signed_by(authority("middle"), key, &self.issuer).unwrap();
        Self { pem: self.pem.clone(), intermediates: issuer.pem(), issuer }
    }

    /// A node's certificate. Its name is not the node's address.
    pub fn issue(&self) -> Issued {
        self.issue_with(|_| {})
    }

    pub fn issue_with(&self, change: impl FnOnce(&mut CertificateParams)) -> Issued {
        let mut params = CertificateParams::new(["raft.invalid".into()]).unwrap();
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        change(&mut params);
        let key = KeyPair::generate().unwrap();
        let cert = params.signed_by(&key, &self.issuer).unwrap().pem() + &self.intermediates;
        Issued { ca: self.pem.clone(), cert, key: key.serialize_pem() }
    }
}

impl Issued {
    pub fn trusting(self, authorities: &[&Authority]) -> Self {
        Self { ca: authorities.iter().map(|authority| &*authority.pem).collect(), ..self }
    }

    pub fn secure(&self, config: Config) -> Config {
        config.tls(&self.ca, &self.cert, &self.key)
    }
}
