package state

import (
	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxNamed bounds how many datasets an account can have, and separately how many models.
const maxNamed = 1000

// Public stands in the place of an account's name for the owner of the public models. No account can have this name.
const Public = "*"

// keyPrefix returns what the keys of an account's datasets and models start with. The first admin's keys have no
// prefix. They cannot collide with other keys, because no name or hash contains a slash.
func keyPrefix(account string) string {
	if account == FirstAdmin {
		return ""
	}
	return account + "/"
}

// Dataset returns an account's dataset of this name, or nil.
func (tx *Tx) Dataset(account, name string) *assayv1.Dataset {
	return decode[assayv1.Dataset](tx, tx.getRaw(datasetsBucket, keyPrefix(account)+name))
}

// Datasets returns the datasets that an account has named.
func (tx *Tx) Datasets(account string) []*assayv1.Dataset {
	return all[assayv1.Dataset](tx, datasetsBucket, keyPrefix(account))
}

// Models returns the models that an account has added.
func (tx *Tx) Models(account string) []*assayv1.Model {
	return all[assayv1.Model](tx, modelsBucket, keyPrefix(account))
}

// IsPublic reports whether an admin has offered the model with this hash to every account.
func (tx *Tx) IsPublic(hash string) bool {
	return tx.getRaw(modelsBucket, keyPrefix(Public)+hash) != nil
}

func (tx *Tx) applyAddDataset(c *replicapb.AddDataset) {
	d := c.GetDataset()
	if old := tx.Dataset(tx.account, d.GetName()); old != nil && old.GetContentHash() != d.GetContentHash() {
		tx.reject(ErrConflict, "the name %q belongs to other data; remove that dataset first, or choose another name",
			d.GetName())
	} else if old == nil && len(tx.Datasets(tx.account)) >= maxNamed {
		tx.reject(ErrLimit, "the account has %d datasets, which is the limit; remove one", maxNamed)
	}
	tx.put(datasetsBucket, keyPrefix(tx.account)+d.GetName(), d)
}

func (tx *Tx) applyRemoveDataset(c *replicapb.RemoveDataset) {
	if tx.Dataset(tx.account, c.GetName()) == nil {
		tx.reject(ErrNotFound, "there is no dataset named %q", c.GetName())
	}
	tx.delete(datasetsBucket, keyPrefix(tx.account)+c.GetName())
}

func (tx *Tx) applyAddModel(c *replicapb.AddModel) {
	owner := tx.account
	if c.GetModel().GetPublic() {
		owner = Public
	}
	tx.put(modelsBucket, keyPrefix(owner)+c.GetModel().GetHash(), c.GetModel())
	if len(tx.Models(owner)) > maxNamed {
		tx.reject(ErrLimit, "the account has %d models, which is the limit; remove one", maxNamed)
	}
}

func (tx *Tx) applyRemoveModel(c *replicapb.RemoveModel) {
	key := keyPrefix(tx.account) + c.GetHash()
	if c.GetPublic() && tx.IsPublic(c.GetHash()) {
		tx.delete(modelsBucket, keyPrefix(Public)+c.GetHash())
	} else if tx.getRaw(modelsBucket, key) == nil {
		tx.reject(ErrNotFound, "there is no model %s; assay model list shows them", c.GetHash())
	}
	tx.delete(modelsBucket, key)
}
