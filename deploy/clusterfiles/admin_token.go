package clusterfiles

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/wire/identity/secret"
)

// writeAdminToken makes a token for the first admin, and writes the token's hash to each coordinator's folder. A
// coordinator that leads with the new files revokes the tokens that the new one replaces. Until then only the earlier
// token works, so the earlier token is kept in a file of its own.
func (b *Blueprint) writeAdminToken() error {
	token := secret.New(secret.Token)
	hash := secret.AdminHash{ID: token.ID, Hash: token.Hash()}
	text, err := os.ReadFile(b.AdminTokenFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if earlier, err := secret.Parse(secret.Token, string(text)); err == nil {
		hash.Replaces, b.ReplacedTokenFile = []string{earlier.ID}, b.AdminTokenFile+"."+earlier.ID
		if err := disk.WriteFile(b.ReplacedTokenFile, text, 0o600); err != nil {
			return err
		}
	}
	// The coordinators' folders still name an earlier token even if that token's file has been lost.
	for _, site := range b.Coordinators {
		if earlier, err := secret.ReadAdminHash(site.Dir); err == nil {
			hash.Replaces = slices.Concat(hash.Replaces, earlier.Replaces, []string{earlier.ID})
		}
	}
	hash.Replaces = slices.Compact(slices.Sorted(slices.Values(hash.Replaces)))

	err = disk.WriteFile(b.AdminTokenFile, []byte(token.Reveal()+"\n"), 0o600)
	for i := 0; err == nil && i < len(b.Coordinators); i++ {
		err = hash.Write(b.Coordinators[i].Dir)
	}
	return err
}
