package secret

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay/assay/internal/sys/disk"
)

// AdminHashFile is how a coordinator learns of a token for the first admin, without holding it.
const AdminHashFile = "admin.hash"

// An AdminHash is what that file holds: the token's id, its hash, and then the ids of the tokens that it replaces.
type AdminHash struct {
	ID       string
	Hash     []byte
	Replaces []string
}

// Write writes the file into dir.
func (a AdminHash) Write(dir string) error {
	words := append([]string{a.ID, hex.EncodeToString(a.Hash)}, a.Replaces...)
	return disk.WriteFile(filepath.Join(dir, AdminHashFile), []byte(strings.Join(words, " ")+"\n"), 0o600)
}

// ReadAdminHash reads the file in dir.
func ReadAdminHash(dir string) (AdminHash, error) {
	path := filepath.Join(dir, AdminHashFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return AdminHash{}, err
	}
	var a AdminHash
	_, err = fmt.Sscanf(string(text), "%12s %x", &a.ID, &a.Hash)
	words := strings.Fields(string(text))
	if err != nil || len(a.Hash) != len(Secret{}.Hash()) || len(words) < 2 {
		return AdminHash{}, fmt.Errorf("%s is damaged; assay cert renew --admin-token writes a new one", path)
	}
	a.Replaces = words[2:]
	return a, nil
}
