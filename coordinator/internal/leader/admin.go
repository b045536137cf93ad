package leader

import (
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// revokeReplacedAdminTokens revokes the earlier admin tokens that the admin token in this coordinator's files has
// replaced.
func (l *Leader) revokeReplacedAdminTokens() error {
	for _, id := range l.AdminToken.GetToken().GetReplaces() {
		var token *assayv1.Token
		if err := l.Node.State.View(func(tx *state.Tx) { token = tx.Secret(id).GetToken() }); err != nil {
			return err
		}
		if token == nil || token.GetRevoked() {
			continue
		}
		_, err := l.Node.Apply(&replicapb.Command{Kind: &replicapb.Command_Revoke{Revoke: &replicapb.Revoke{Id: id}}})
		if err != nil {
			return err
		}
		l.Log.Info("revoked the admin token that was replaced", "id", id)
	}
	return nil
}
