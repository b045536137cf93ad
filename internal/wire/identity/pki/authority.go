// Package pki has a cluster's certificate authority, and the TLS 1.3 configurations that rest on that authority.
//
// The authority signs only coordinators' certificates. So any certificate from the authority identifies a coordinator,
// at whatever address it is reached, and a client needs to know only the authority's fingerprint. No server ever needs
// the authority's private key.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/assay/assay/internal/sys/disk"
)

// These are the names of the files that hold an authority's and a coordinator's certificates and keys.
const (
	// CAFile holds the authority's certificate.
	CAFile = "ca.pem"
	// CAKeyFile holds the authority's private key.
	CAKeyFile = "ca-key.pem"
	// CertFile holds a coordinator's certificate and its private key. Since they share one file, the two are always
	// replaced together.
	CertFile = "coordinator.pem"
)

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	// clockSlack is how far a new certificate is backdated, so that it is valid on a machine whose clock is behind.
	clockSlack = 24 * time.Hour
)

// A Fingerprint is the SHA-256 hash of a certificate authority's certificate.
type Fingerprint [sha256.Size]byte

// String returns the fingerprint in hexadecimal, as a join string has it.
func (f Fingerprint) String() string { return hex.EncodeToString(f[:]) }

// An Authority is a cluster's certificate authority, which signs the coordinators' certificates.
type Authority struct{ pair tls.Certificate }

// NewAuthority makes a certificate authority, and saves its certificate and its key in dir.
func NewAuthority(dir string) (*Authority, error) {
	cert, key, err := sign(&x509.Certificate{
		Subject:  pkix.Name{CommonName: "Assay cluster " + rand.Text()[:8]},
		NotAfter: time.Now().Add(authorityLife),
		KeyUsage: x509.KeyUsageCertSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil)
	if err != nil {
		return nil, err
	}
	keyErr := disk.WriteFile(filepath.Join(dir, CAKeyFile), key, 0o600)
	certErr := disk.WriteFile(filepath.Join(dir, CAFile), cert, 0o644)
	if err := errors.Join(keyErr, certErr); err != nil {
		return nil, err
	}
	return LoadAuthority(dir)
}

// LoadAuthority reads the certificate authority that NewAuthority has saved in dir.
func LoadAuthority(dir string) (*Authority, error) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, CAFile), filepath.Join(dir, CAKeyFile))
	if err != nil {
		return nil, fmt.Errorf("the certificate authority in %s: %w", dir, err)
	}
	return &Authority{pair}, nil
}

// Fingerprint returns the hash of the authority's certificate, by which clients recognize the cluster.
func (a *Authority) Fingerprint() Fingerprint { return sha256.Sum256(a.pair.Leaf.Raw) }

// Issue makes a new key and certificate for the coordinator with this id, and writes them into dir with the authority's
// certificate. The certificate names host for the sake of clients that check host names, such as grpcurl.
func (a *Authority) Issue(dir, id, host string, expires time.Time) error {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: id},
		NotAfter:    expires,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	cert, key, err := sign(template, a)
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return errors.Join(
		disk.WriteFile(filepath.Join(dir, CAFile), encodeCertificate(a.pair.Leaf.Raw), 0o644),
		disk.WriteFile(filepath.Join(dir, CertFile), append(cert, key...), 0o600))
}

// sign generates a key, and returns a certificate for it and the key itself, both as PEM. If signer is nil, the
// certificate is self-signed. The key is on the curve P-256, because browsers do not accept Ed25519.
func sign(template *x509.Certificate, signer *Authority) (cert, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore = time.Now().Add(-clockSlack)
	parent, parentKey := template, any(private)
	if signer != nil {
		parent, parentKey = signer.pair.Leaf, signer.pair.PrivateKey
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, parent, private.Public(), parentKey)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	return encodeCertificate(cert), keyPEM, errors.Join(certErr, keyErr)
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
