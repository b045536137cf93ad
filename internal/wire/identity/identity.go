// Package identity holds the Ed25519 keys of workers, verifiers and relays, and defines what their signatures cover.
// Every signed statement names its purpose and its cluster, so that no signature can be reused for another purpose or
// in another cluster. A private key leaves this package only in a TLS certificate.
package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/sys/disk"
)

// A Key is the private key with which one peer signs.
type Key struct{ private ed25519.PrivateKey }

// A PublicKey verifies a peer's signatures. It may hold any bytes that came from the network, of any length.
type PublicKey []byte

// NewKey generates a key that exists only in memory.
func NewKey() *Key {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		panic(err) // The system's random source does not fail.
	}
	return &Key{private}
}

// LoadKey reads the key in the PKCS #8 PEM file at path. If there is no such file, LoadKey generates a key and saves it
// there.
func LoadKey(path string) (*Key, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key := NewKey()
		der, err := x509.MarshalPKCS8PrivateKey(key.private)
		if err != nil {
			return nil, err
		}
		return key, disk.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600)
	} else if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if private, ok := parsed.(ed25519.PrivateKey); ok {
			return &Key{private}, nil
		}
	}
	return nil, fmt.Errorf("%s is not an Ed25519 private key; "+
		"restore it, or move its directory away to start with a new identity", path)
}

// Public returns the key's public half.
func (k *Key) Public() PublicKey { return PublicKey(k.private.Public().(ed25519.PublicKey)) }

// Certificate returns a self-signed TLS certificate for the key. Whoever receives the certificate uses only the public
// key in it.
func (k *Key) Certificate() (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: k.Public().ID()},
		NotAfter: time.Now().AddDate(100, 0, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, k.private.Public(), k.private)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: k.private}, err
}

// KeyOf returns the Ed25519 key that the other end of a TLS connection has proved to hold, or nil if it has shown no
// such key.
func KeyOf(s tls.ConnectionState) PublicKey {
	if len(s.PeerCertificates) == 0 {
		return nil
	}
	key, _ := s.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return PublicKey(key)
}

// ID returns the id of the peer that has this key, which is the first 16 bytes of the key's hash in hexadecimal.
func (p PublicKey) ID() string { return hex.EncodeToString(blob.Sum(p).Bytes()[:16]) }

// A Statement is the exact bytes that a peer's signature covers.
type Statement []byte

func statement(purpose, cluster string, parts ...[]byte) Statement {
	return append([]byte("assay/v1/"+purpose+"\x00"+cluster+"\x00"), slices.Concat(parts...)...)
}

// Receipt returns the statement that the update of the task with this id has this hash.
func Receipt(cluster string, task, update blob.Hash) Statement {
	return statement("receipt", cluster, task[:], update[:])
}

// Tag returns the statement that a task's update, which has the given hash, has this inner product with a challenge's
// vector, and that the update's tail has the hash tail.
func Tag(cluster string, task, update blob.Hash, challenge []byte, product uint64, tail []byte) Statement {
	productBytes := binary.LittleEndian.AppendUint64(nil, product)
	return statement("tag", cluster, task[:], update[:], challenge, productBytes, tail)
}

// Joining returns the statement that the signer is at the other end of the stream on which a coordinator sent this
// challenge.
func Joining(cluster string, challenge []byte) Statement {
	return statement("join", cluster, challenge)
}

// Sign returns the key's signature of s.
func (k *Key) Sign(s Statement) []byte { return ed25519.Sign(k.private, s) }

// Signed reports whether signature is this key's signature of s.
func (p PublicKey) Signed(s Statement, signature []byte) bool {
	return len(p) == ed25519.PublicKeySize && ed25519.Verify(ed25519.PublicKey(p), s, signature)
}
