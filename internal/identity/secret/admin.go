package secret

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/disk"
)

// AdminHashFile is how a coordinator learns of a token for the first admin, without holding it.
const AdminHashFile = "admin.hash"

// WriteAdminHash writes that file into dir.
func (s Secret) WriteAdminHash(dir string) error {
	return disk.WriteFile(filepath.Join(dir, AdminHashFile), fmt.Appendf(nil, "%s %x\n", s.ID, s.Hash()), 0o600)
}

// ReadAdminHash is the reverse of WriteAdminHash.
func ReadAdminHash(dir string) (id string, hash []byte, err error) {
	path := filepath.Join(dir, AdminHashFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return "", nil, err
	}
	if _, err := fmt.Sscanf(string(text), "%12s %x", &id, &hash); err != nil || len(hash) != len(Secret{}.Hash()) {
		return "", nil, fmt.Errorf("%s is damaged; assay cert renew --admin-token writes a new one", path)
	}
	return id, hash, nil
}
