package pki

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"
)

// ErrWrongAuthority means that the other end of a connection has shown a certificate that the cluster's authority did
// not sign, and so is no coordinator of this cluster.
var ErrWrongAuthority = errors.New("the certificate is not from this cluster's certificate authority")

// Client returns the TLS configuration of a client that trusts only the certificate authority with this fingerprint.
// The client presents the certificate own, unless own is nil.
func Client(authority Fingerprint, own *tls.Certificate) *tls.Config {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The standard verification needs the authority's certificate beforehand. VerifyConnection instead takes that
		// certificate from the server, and checks it against the fingerprint.
		InsecureSkipVerify: true,
		VerifyConnection:   func(s tls.ConnectionState) error { return verify(s.PeerCertificates, authority) },
	}
	if own != nil {
		config.Certificates = []tls.Certificate{*own}
	}
	return config
}

// verify returns an error unless a chain consists of a valid coordinator's certificate, followed by the certificate of
// the authority with this fingerprint.
func verify(chain []*x509.Certificate, authority Fingerprint) error {
	if len(chain) != 2 || sha256.Sum256(chain[1].Raw) != authority {
		return ErrWrongAuthority
	}
	roots := x509.NewCertPool()
	roots.AddCert(chain[1])
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots})
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return ErrWrongAuthority
	}
	return err
}

// Credentials are one coordinator's certificate and key, with its authority's certificate. They are safe for concurrent
// use.
type Credentials struct {
	// Authority is the fingerprint of the cluster's certificate authority.
	Authority Fingerprint

	dir     string
	ca      []byte
	current atomic.Pointer[tls.Certificate]
}

// Load reads the credentials that Authority.Issue has written into dir.
func Load(dir string) (*Credentials, error) {
	text, err := os.ReadFile(filepath.Join(dir, CAFile))
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, fmt.Errorf("%s holds no certificate", filepath.Join(dir, CAFile))
	}
	c := &Credentials{Authority: sha256.Sum256(block.Bytes), dir: dir, ca: block.Bytes}
	return c, c.Reload()
}

// Reload reads the coordinator's certificate from its file again, so that a renewed certificate comes into use. After
// an error, the old certificate stays in use.
func (c *Credentials) Reload() error {
	path := filepath.Join(c.dir, CertFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(text, text)
	ca, caErr := x509.ParseCertificate(c.ca)
	err = errors.Join(err, caErr)
	if err == nil {
		err = verify([]*x509.Certificate{pair.Leaf, ca}, c.Authority)
	}
	if err != nil {
		return fmt.Errorf("%s: %w; assay cert renew makes a new one", path, err)
	}
	pair.Certificate = append(slices.Clip(pair.Certificate[:1]), c.ca)
	c.current.Store(&pair)
	return nil
}

// Expires returns the time at which the coordinator's present certificate expires.
func (c *Credentials) Expires() time.Time { return c.current.Load().Leaf.NotAfter }

// AuthorityPEM returns the certificate of the cluster's certificate authority, as PEM.
func (c *Credentials) AuthorityPEM() string { return string(encodeCertificate(c.ca)) }

// Server returns the TLS configuration of the coordinator's port. The port accepts any client, and a client that
// presents a certificate must prove that it has the certificate's key. The caller decides what that certificate
// entitles the client to.
func (c *Credentials) Server() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		ClientAuth:             tls.RequestClientCert,
		NextProtos:             []string{"h2"},
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	}
}

// Client returns the TLS configuration with which this coordinator dials another coordinator.
func (c *Credentials) Client() *tls.Config {
	config := Client(c.Authority, nil)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return c.current.Load(), nil
	}
	return config
}

// CheckCoordinator returns an error unless the other end of a TLS connection is a coordinator of this cluster.
func (c *Credentials) CheckCoordinator(s tls.ConnectionState) error {
	if len(s.PeerCertificates) == 0 {
		return errors.New("the other side has shown no certificate")
	}
	return verify(s.PeerCertificates, c.Authority)
}
