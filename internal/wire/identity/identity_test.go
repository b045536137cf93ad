package identity

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
)

func TestSignatureHoldsForOneStatementOnly(t *testing.T) {
	key, task, update := NewKey(), blob.Sum([]byte("task")), blob.Sum([]byte("update"))
	signature := key.Sign(Receipt("a", task, update))
	if !key.Public().Signed(Receipt("a", task, update), signature) {
		t.Fatal("a good signature was refused")
	}
	for name, s := range map[string]Statement{
		"cluster": Receipt("b", task, update),
		"update":  Receipt("a", task, task),
		"purpose": Joining("a", append(task[:], update[:]...)),
	} {
		if key.Public().Signed(s, signature) {
			t.Errorf("the signature holds for another %s", name)
		}
	}
	for _, other := range []PublicKey{NewKey().Public(), {1, 2, 3}, nil} {
		if other.Signed(Receipt("a", task, update), signature) {
			t.Errorf("the signature holds for the key %x", other)
		}
	}
}

func TestKeyFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key.pem")
	made, err := LoadKey(path)
	if err != nil {
		t.Fatal(err)
	}
	if again, err := LoadKey(path); err != nil || again.Public().ID() != made.Public().ID() {
		t.Errorf("the key changed: %v", err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v, %v", info.Mode(), err)
	}
	if err := os.WriteFile(path, []byte("damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadKey(path); err == nil {
		t.Error("a damaged key was accepted or replaced")
	}
}
