// Package pki is a cluster's certificate authority, and the TLS 1.3 that rests on it.
//
// The authority signs coordinators and nobody else. So a certificate under it is a
// coordinator's wherever that is reached, and a client needs only the authority's
// fingerprint. The authority's key is never needed on a server.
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

// The files of an authority, and of a coordinator.
const (
	CAFile    = "ca.pem"
	CAKeyFile = "ca-key.pem"
	// CertFile holds a coordinator's certificate and its key. As one file, the two are
	// always replaced together.
	CertFile = "coordinator.pem"
)

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	// clockSlack lets a new certificate pass on a machine whose clock is behind.
	clockSlack = 24 * time.Hour
)

// A Fingerprint is the SHA-256 of an authority's certificate.
type Fingerprint [sha256.Size]byte

func (f Fingerprint) String() string { return hex.EncodeToString(f[:]) }

// An Authority signs coordinators' certificates.
type Authority struct{ pair tls.Certificate }

// NewAuthority makes an authority, and saves it in dir.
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
	if err := errors.Join(disk.WriteFile(filepath.Join(dir, CAKeyFile), key, 0o600), disk.WriteFile(filepath.Join(dir, CAFile), cert, 0o644)); err != nil {
		return nil, err
	}
	return LoadAuthority(dir)
}

// LoadAuthority reads the authority in dir.
func LoadAuthority(dir string) (*Authority, error) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, CAFile), filepath.Join(dir, CAKeyFile))
	if err != nil {
		return nil, fmt.Errorf("the certificate authority in %s: %w", dir, err)
	}
	return &Authority{pair}, nil
}

// Fingerprint returns what clients know the authority by.
func (a *Authority) Fingerprint() Fingerprint { return sha256.Sum256(a.pair.Leaf.Raw) }

// Issue writes into dir all that a coordinator needs for TLS, with a new key. The host is
// for clients that check names, such as grpcurl.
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
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return errors.Join(
		disk.WriteFile(filepath.Join(dir, CAFile), encodeCertificate(a.pair.Leaf.Raw), 0o644),
		disk.WriteFile(filepath.Join(dir, CertFile), append(cert, key...), 0o600))
}

// sign returns a certificate for a new key, and that key, as PEM. Without a signer it signs
// itself. The curve is P-256 because browsers take no Ed25519.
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
	return encodeCertificate(cert), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), errors.Join(certErr, keyErr)
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
