package state

import (
	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// maxNamed bounds an account's datasets, and its models.
const maxNamed = 1000

// shelf is what the keys of an account's datasets and models start with. The first admin's
// have no prefix, and no name or hash has a slash in it.
func shelf(account string) string {
	if account == FirstAdmin {
		return ""
	}
	return account + "/"
}

// Dataset returns an account's dataset of this name, or nil.
func (tx *Tx) Dataset(account, name string) *assayv1.Dataset {
	return decode[assayv1.Dataset](tx, tx.getRaw(datasetsBucket, shelf(account)+name))
}

// Datasets returns those that an account has named.
func (tx *Tx) Datasets(account string) []*assayv1.Dataset {
	return all[assayv1.Dataset](tx, datasetsBucket, shelf(account))
}

// Models returns those that an account has added.
func (tx *Tx) Models(account string) []*assayv1.Model {
	return all[assayv1.Model](tx, modelsBucket, shelf(account))
}

func (tx *Tx) applyAddDataset(c *replicapb.AddDataset) {
	d := c.GetDataset()
	if old := tx.Dataset(tx.account, d.GetName()); old != nil && old.GetContentHash() != d.GetContentHash() {
		tx.reject(ErrConflict, "the name %q belongs to other data; remove that dataset first, or choose another name", d.GetName())
	} else if old == nil && len(tx.Datasets(tx.account)) >= maxNamed {
		tx.reject(ErrLimit, "the account has %d datasets, which is the limit; remove one", maxNamed)
	}
	tx.put(datasetsBucket, shelf(tx.account)+d.GetName(), d)
}

func (tx *Tx) applyRemoveDataset(c *replicapb.RemoveDataset) {
	if tx.Dataset(tx.account, c.GetName()) == nil {
		tx.reject(ErrNotFound, "there is no dataset named %q", c.GetName())
	}
	tx.delete(datasetsBucket, shelf(tx.account)+c.GetName())
}

func (tx *Tx) applyAddModel(c *replicapb.AddModel) {
	if tx.put(modelsBucket, shelf(tx.account)+c.GetModel().GetHash(), c.GetModel()); len(tx.Models(tx.account)) > maxNamed {
		tx.reject(ErrLimit, "the account has %d models, which is the limit; remove one", maxNamed)
	}
}

func (tx *Tx) applyRemoveModel(c *replicapb.RemoveModel) {
	key := shelf(tx.account) + c.GetHash()
	if tx.getRaw(modelsBucket, key) == nil {
		tx.reject(ErrNotFound, "there is no model %s; assay model list shows them", c.GetHash())
	}
	tx.delete(modelsBucket, key)
}
