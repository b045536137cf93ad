package secret

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay/assay/internal/sys/disk"
)

// AdminHashFile is the name of the file that tells a coordinator the hash of the first admin's token, so that the
// coordinator never holds the token itself.
const AdminHashFile = "admin.hash"

// An AdminHash is the content of an AdminHashFile: the admin token's id, its hash, and the ids of the tokens that it
// replaces.
type AdminHash struct {
	ID       string
	Hash     []byte
	Replaces []string
}

// Write saves the admin token's hash as the AdminHashFile in dir.
func (a AdminHash) Write(dir string) error {
	words := append([]string{a.ID, hex.EncodeToString(a.Hash)}, a.Replaces...)
	return disk.WriteFile(filepath.Join(dir, AdminHashFile), []byte(strings.Join(words, " ")+"\n"), 0o600)
}

// ReadAdminHash reads the AdminHashFile in dir.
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
