// Package identity holds the Ed25519 keys of workers, verifiers and relays, and says
// what their signatures cover. Every signature names its purpose and its cluster, so
// that none can be carried to another. A private key leaves this package only for TLS.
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

// A Key signs for one peer.
type Key struct{ private ed25519.PrivateKey }

// A PublicKey checks a peer's signatures. It may hold any bytes from the network.
type PublicKey []byte

// NewKey returns a key that exists only in memory.
func NewKey() *Key {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		panic(err) // the system's random source does not fail
	}
	return &Key{private}
}

// LoadKey reads the key at path, a PKCS #8 PEM file, or makes one there.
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
	return nil, fmt.Errorf("%s is not an Ed25519 private key; restore it, or move it away to start with a new identity", path)
}

// Public returns the key's public half.
func (k *Key) Public() PublicKey { return PublicKey(k.private.Public().(ed25519.PublicKey)) }

// Certificate returns the key as a TLS client certificate. It signs itself, and nothing in it
// counts but the key.
func (k *Key) Certificate() (*tls.Certificate, error) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: k.Public().ID()}, NotAfter: time.Now().AddDate(100, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, k.private.Public(), k.private)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: k.private}, err
}

// KeyOf returns the key that the other end of a connection has proved to hold, or nil.
func KeyOf(s tls.ConnectionState) PublicKey {
	if len(s.PeerCertificates) == 0 {
		return nil
	}
	key, _ := s.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return PublicKey(key)
}

// ID returns the peer's name: the first 16 bytes of its key's hash, in hexadecimal.
func (p PublicKey) ID() string { return hex.EncodeToString(blob.Sum(p).Bytes()[:16]) }

// A Statement is something to sign.
type Statement []byte

func statement(purpose, cluster string, parts ...[]byte) Statement {
	return append([]byte("assay/v1/"+purpose+"\x00"+cluster+"\x00"), slices.Concat(parts...)...)
}

// Receipt states that the task's result has this hash.
func Receipt(cluster string, task, update blob.Hash) Statement {
	return statement("receipt", cluster, task[:], update[:])
}

// Tag states that the task's result, which has this hash, has this inner product with a challenge, and a tail
// of that hash.
func Tag(cluster string, task, update blob.Hash, challenge []byte, product uint64, tail []byte) Statement {
	return statement("tag", cluster, task[:], update[:], challenge, binary.LittleEndian.AppendUint64(nil, product), tail)
}

// Joining states that the signer is at the other end of the stream on which a
// coordinator sent the challenge.
func Joining(cluster string, challenge []byte) Statement {
	return statement("join", cluster, challenge)
}

// Sign returns the key's signature of s.
func (k *Key) Sign(s Statement) []byte { return ed25519.Sign(k.private, s) }

// Signed reports whether signature is this key's signature of s.
func (p PublicKey) Signed(s Statement, signature []byte) bool {
	return len(p) == ed25519.PublicKeySize && ed25519.Verify(ed25519.PublicKey(p), s, signature)
}
