package coordinator

import (
	"path/filepath"

	"github.com/assay/assay/coordinator/internal/datadir"
	"github.com/assay/assay/internal/ops/backup"
	"github.com/assay/assay/internal/sys/disk"
	"github.com/assay/assay/internal/sys/usererr"
)

// Restore fills an unused data directory from a backup. Restore into the directory of one coordinator, and start the
// other coordinators with empty directories. A cluster with real money then pays nothing until its ledger has every
// transaction that the wallet has sent.
func Restore(backupDir, dataDir string) error {
	b, err := backup.Open(backupDir)
	if err != nil {
		return err
	}
	release, err := disk.Claim(dataDir, dataFormat)
	if err != nil {
		return err
	}
	defer release()
	return datadir.Restore(dataDir, b.Store, b.State, b.Blobs)
}

// Recover makes a stopped coordinator's data directory count as restored from a backup of itself. It is for a cluster
// that has lost most of its data directories. Any writes that only the lost directories had are given up.
func Recover(dataDir string) error {
	if !datadir.Used(dataDir) {
		return usererr.Errorf("%s has no coordinator's state; give the --data-dir of one that has", dataDir)
	}
	release, err := disk.Claim(dataDir, dataFormat)
	if err != nil {
		return err
	}
	defer release()
	return datadir.Recover(dataDir)
}

// checkDataDir refuses an empty data directory if the directory that assay init named in the settings has data. A
// system service overrides that setting, so a restore with the same settings fills a directory that the service does
// not use.
func (c Config) checkDataDir() error {
	usual := filepath.Join(c.Credentials, "data")
	if c.Credentials == "" || datadir.Used(c.DataDir) || !datadir.Used(usual) {
		return nil
	}
	return usererr.Errorf("%s is empty, while %s has a coordinator's data, as after a restore into it; "+
		"move what it holds into the first, or move it away to start empty", c.DataDir, usual)
}
