package state

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/assay/assay/coordinator/internal/replicapb"
)

// Kinds of Rejection, for errors.Is.
var (
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("conflicts with what exists")
	ErrLimit    = errors.New("past a limit")
	ErrStale    = errors.New("overtaken by another command")
)

// A Rejection is why a command had no effect.
type Rejection struct {
	kind    error
	message string
}

func (r *Rejection) Error() string { return r.message }
func (r *Rejection) Unwrap() error { return r.kind }

func (tx *Tx) reject(kind error, format string, args ...any) {
	tx.check(&Rejection{kind, fmt.Sprintf(format, args...)})
}

func (tx *Tx) apply(c *replicapb.Command) (subject string) {
	if id := c.GetRequestId(); id != "" {
		if earlier := decode[replicapb.Answer](tx, tx.getRaw(answersBucket, id)); earlier != nil {
			if !bytes.Equal(earlier.GetRequestDigest(), c.GetRequestDigest()) {
				tx.reject(ErrConflict, "request_id: %q was used for another request", id)
			}
			return earlier.GetSubject()
		}
		defer func() {
			tx.put(answersBucket, id, &replicapb.Answer{RequestDigest: c.GetRequestDigest(), Subject: subject})
		}()
	}
	tx.now = c.GetTime().AsTime()
	switch kind := c.GetKind().(type) {
	case *replicapb.Command_Found:
		tx.applyFound(kind.Found)
	case *replicapb.Command_AddDataset:
		tx.applyAddDataset(kind.AddDataset)
	case *replicapb.Command_RemoveDataset:
		tx.applyRemoveDataset(kind.RemoveDataset)
	case *replicapb.Command_AddModel:
		tx.put(modelsBucket, kind.AddModel.GetModel().GetHash(), kind.AddModel.GetModel())
	case *replicapb.Command_RemoveModel:
		tx.applyRemoveModel(kind.RemoveModel)
	case *replicapb.Command_Submit:
		tx.applySubmit(kind.Submit)
		return kind.Submit.GetJobId()
	case *replicapb.Command_Cancel:
		tx.applyCancel(kind.Cancel)
	case *replicapb.Command_Seal:
		tx.applySeal(kind.Seal)
	case *replicapb.Command_Convict:
		tx.applyConvict(kind.Convict)
	case *replicapb.Command_Rerun:
		tx.applyRerun(kind.Rerun)
	case *replicapb.Command_Pardon:
		return strconv.FormatUint(tx.applyPardon(kind.Pardon), 10)
	default:
		// Skipping it would leave this coordinator with other books than the rest.
		tx.check(errors.New("the log has a command from a newer version of Assay; upgrade this coordinator"))
	}
	return ""
}

func (tx *Tx) applyFound(c *replicapb.Found) {
	if tx.ClusterID() == "" {
		tx.putRaw(metaBucket, clusterKey, []byte(c.GetClusterId()))
	}
}

func (tx *Tx) applyAddDataset(c *replicapb.AddDataset) {
	d := c.GetDataset()
	if old := tx.Dataset(d.GetName()); old != nil && old.GetContentHash() != d.GetContentHash() {
		tx.reject(ErrConflict, "the name %q belongs to other data; remove that dataset first, or choose another name", d.GetName())
	}
	tx.put(datasetsBucket, d.GetName(), d)
}

func (tx *Tx) applyRemoveDataset(c *replicapb.RemoveDataset) {
	if tx.Dataset(c.GetName()) == nil {
		tx.reject(ErrNotFound, "there is no dataset named %q", c.GetName())
	}
	tx.delete(datasetsBucket, c.GetName())
}

func (tx *Tx) applyRemoveModel(c *replicapb.RemoveModel) {
	if tx.getRaw(modelsBucket, c.GetHash()) == nil {
		tx.reject(ErrNotFound, "there is no model %s; assay model list shows them", c.GetHash())
	}
	tx.delete(modelsBucket, c.GetHash())
}
