package coordinator

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	"github.com/assay/assay/internal/wire/protocol"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	ok      = codes.OK
	unknown = codes.Unauthenticated
	denied  = codes.PermissionDenied
	hidden  = codes.NotFound
	invalid = codes.InvalidArgument
	early   = codes.FailedPrecondition
)

const someAddress = "48mw3LRNgzdhk8Tr5fVSFZYbbqHq5GRsw8g2RRi1enriTLsZaMx2nyDgL9MgSE9a1YFF3vum57V2CUcSTuttzTsc8B58vga"

// belongings lists the records of Alice and of the cluster that the requests in accessRules refer to.
type belongings struct {
	*cluster
	alice       owner
	job         *submitted
	data, cheat string
	model       string
	made        int
}

func (b *belongings) fresh(prefix string) string {
	b.made++
	return fmt.Sprint(prefix, b.made)
}

// An accessRule gives the status code that each kind of caller gets for one RPC. The request is built anew for each
// caller.
type accessRule struct {
	nobody, worker, otherOwner, owner, admin codes.Code
	request                                  func() proto.Message
}

func always(m proto.Message) func() proto.Message { return func() proto.Message { return m } }

func (b *belongings) accessRules() map[string]accessRule {
	t, alice, none := b.t, b.alice.Cluster, always(new(opaque))
	shard, bystander := b.job.Data.Blobs()[1].Bytes(), identity.NewKey().Public().ID()
	accounts, peers := assayv1.NewAccountServiceClient, assayv1.NewClusterServiceClient
	listServices := always(
		&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
	return map[string]accessRule{
		// Each row gives the outcome for nobody, a worker, another owner, Alice, and an admin.
		"/grpc.health.v1.Health/Check":                                   {ok, ok, ok, ok, ok, none},
		"/grpc.health.v1.Health/List":                                    {ok, ok, ok, ok, ok, none},
		"/grpc.health.v1.Health/Watch":                                   {ok, ok, ok, ok, ok, none},
		"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      {ok, ok, ok, ok, ok, listServices},
		"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": {ok, ok, ok, ok, ok, listServices},
		"/assay.replica.v1.ReplicaService/HoldBlobs": {
			denied, denied, denied, denied, denied, none,
		},
		"/assay.replica.v1.ReplicaService/Describe": {
			denied, denied, denied, denied, denied, none,
		},
		"/assay.replica.v1.ReplicaService/CheckBook": {
			denied, denied, denied, denied, denied, none,
		},
		"/assay.replica.v1.ReplicaService/ReadBlob": {
			denied, denied, denied, denied, denied, always(&replicapb.ReadBlobRequest{Hash: shard}),
		},

		"ClusterService/FindLeader": {ok, ok, ok, ok, ok, none},
		"ClusterService/GetCluster": {unknown, denied, ok, ok, ok, none},
		"ClusterService/GetEvidence": {
			unknown, denied, denied, ok, ok, always(&assayv1.GetEvidenceRequest{PeerId: b.cheat}),
		},
		"ClusterService/PardonPeer": {
			unknown, denied, denied, denied, hidden, always(&assayv1.PardonPeerRequest{PeerId: bystander}),
		},
		"ClusterService/GetPeerEarnings": {
			unknown, denied, denied, denied, ok, always(&assayv1.GetPeerEarningsRequest{PeerId: b.cheat}),
		},
		"ClusterService/BanPeer": {
			unknown, denied, denied, denied, ok, always(&assayv1.BanPeerRequest{PeerId: bystander}),
		},
		"ClusterService/DrainPeer": {
			unknown, denied, denied, denied, ok, always(&assayv1.DrainPeerRequest{PeerId: bystander}),
		},
		"ClusterService/UnbanPeer": {unknown, denied, denied, denied, ok, func() proto.Message {
			ask(t, b.Cluster, peers, assayv1.ClusterServiceClient.BanPeer, &assayv1.BanPeerRequest{PeerId: bystander})
			return &assayv1.UnbanPeerRequest{PeerId: bystander}
		}},

		"OperatorService/AddCoordinator": {
			unknown, denied, denied, denied, ok, always(&assayv1.AddCoordinatorRequest{Id: "c0", Addr: b.addrs[0]}),
		},
		"OperatorService/RemoveCoordinator": {unknown, denied, denied, denied, hidden, none},
		"OperatorService/TakeBucket":        {unknown, denied, denied, denied, early, none},
		"OperatorService/HandOver":          {unknown, denied, denied, denied, hidden, none},
		"OperatorService/NoteBackup":        {unknown, denied, denied, denied, ok, none},
		"OperatorService/BackUp":            {unknown, denied, denied, denied, ok, none},

		"TermsService/GetTerms":         {unknown, denied, ok, ok, ok, none},
		"TermsService/SetTerms":         {unknown, denied, denied, denied, ok, none},
		"MachineService/GetMachines":    {ok, ok, ok, ok, ok, none},
		"MarketService/GetMarket":       {ok, ok, ok, ok, ok, none},
		"AccountService/RecognizeToken": {ok, ok, ok, ok, ok, none},

		"AccountService/CreateAccount": {unknown, denied, denied, denied, ok, func() proto.Message {
			return &assayv1.CreateAccountRequest{Name: b.fresh("new")}
		}},
		"AccountService/GetAccount":   {unknown, denied, ok, ok, ok, none},
		"AccountService/ListAccounts": {unknown, denied, denied, denied, ok, none},
		"AccountService/CreateToken": {
			unknown, denied, denied, ok, ok, always(&assayv1.CreateTokenRequest{Account: "alice"}),
		},
		"AccountService/ListTokens": {unknown, denied, ok, ok, ok, none},
		"AccountService/CreateInvitation": {
			unknown, denied, denied, denied, ok,
			always(&assayv1.CreateInvitationRequest{Kind: assayv1.InvitationKind_INVITATION_KIND_VERIFIER}),
		},
		"AccountService/ListInvitations": {unknown, denied, denied, denied, ok, none},
		"AccountService/RevokeToken": {unknown, denied, hidden, ok, ok, func() proto.Message {
			return &assayv1.RevokeTokenRequest{
				Id: ask(t, alice, accounts, assayv1.AccountServiceClient.CreateToken,
					&assayv1.CreateTokenRequest{}).GetToken().GetId(),
			}
		}},
		"AccountService/RevokeInvitation": {unknown, denied, denied, denied, ok, func() proto.Message {
			return &assayv1.RevokeInvitationRequest{
				Id: b.invite(assayv1.InvitationKind_INVITATION_KIND_WORKER).GetInvitation().GetId(),
			}
		}},

		"RegistrationService/GetChallenge": {
			unknown, ok, denied, denied, denied, always(&assayv1.GetChallengeRequest{Role: assayv1.Role_ROLE_WORKER}),
		},
		"RegistrationService/Register": {
			unknown, codes.AlreadyExists, denied, denied, denied,
			always(&assayv1.RegisterRequest{Role: assayv1.Role_ROLE_WORKER}),
		},
		"WorkService/Work": {unknown, ok, denied, denied, denied, none},

		"BlobService/FindMissingBlobs": {unknown, denied, ok, ok, ok, none},
		"BlobService/PutBlob": {
			unknown, denied, ok, ok, ok, always(&assayv1.PutBlobRequest{Data: []byte("anything")}),
		},
		"BlobService/GetBlob": {
			unknown, hidden, hidden, ok, ok, always(&assayv1.GetBlobRequest{Hash: shard, JobId: b.job.id}),
		},

		"DatasetService/AddDataset": {
			unknown, denied, invalid, ok, ok, always(&assayv1.AddDatasetRequest{Name: "alices", ContentHash: b.data}),
		},
		"DatasetService/ListDatasets": {unknown, denied, ok, ok, ok, none},
		"DatasetService/RemoveDataset": {unknown, denied, hidden, ok, hidden,
			func() proto.Message { // names are each account's own
				add := &assayv1.AddDatasetRequest{Name: b.fresh("spare"), ContentHash: b.data}
				ask(t, alice, assayv1.NewDatasetServiceClient, assayv1.DatasetServiceClient.AddDataset, add)
				return &assayv1.RemoveDatasetRequest{Name: add.GetName()}
			}},
		"ModelService/AddModel": {
			unknown, denied, invalid, ok, ok, always(&assayv1.AddModelRequest{Hash: b.model, Name: "alices"}),
		},
		"ModelService/ListModels": {unknown, denied, ok, ok, ok, none},
		"ModelService/RemoveModel": {unknown, denied, hidden, ok, ok, func() proto.Message {
			ask(t, alice, assayv1.NewModelServiceClient, assayv1.ModelServiceClient.AddModel,
				&assayv1.AddModelRequest{Hash: b.model, Name: "alices"})
			return &assayv1.RemoveModelRequest{Hash: b.model}
		}},

		"JobService/SubmitJob": {unknown, denied, invalid, ok, ok, always(&assayv1.SubmitJobRequest{Spec: b.job.Spec})},
		"JobService/QuoteJob":  {unknown, denied, invalid, ok, ok, always(&assayv1.QuoteJobRequest{Spec: b.job.Spec})},
		"JobService/TopUpJob": {unknown, denied, hidden, ok, denied, func() proto.Message {
			s, err := b.submitBy(alice, b.job.Job)
			jobtest.Check(t, err)
			return &assayv1.TopUpJobRequest{Id: s.id, Amount: 1}
		}},
		"JobService/GetJob":   {unknown, denied, hidden, ok, ok, always(&assayv1.GetJobRequest{Id: b.job.id})},
		"JobService/ListJobs": {unknown, denied, ok, ok, ok, none},
		"JobService/WatchJob": {unknown, denied, hidden, ok, ok, always(&assayv1.WatchJobRequest{Id: b.job.id})},
		"JobService/GetJobHistory": {
			unknown, denied, hidden, ok, ok, always(&assayv1.GetJobHistoryRequest{Id: b.job.id}),
		},
		"JobService/ListRounds": {unknown, denied, hidden, ok, ok, always(&assayv1.ListRoundsRequest{Id: b.job.id})},
		"JobService/CancelJob":  {unknown, denied, hidden, ok, ok, always(&assayv1.CancelJobRequest{Id: b.job.id})},
		"JobService/DownloadModel": {
			unknown, denied, hidden, ok, ok, always(&assayv1.DownloadModelRequest{Id: b.job.id}),
		},
		"JobService/RemoveJob": {unknown, denied, hidden, ok, ok, func() proto.Message {
			s, err := b.submitBy(alice, b.job.Job)
			jobtest.Check(t, err)
			return &assayv1.RemoveJobRequest{Id: s.cancel().GetId()}
		}},

		"LedgerService/CheckLedger":  {unknown, denied, denied, denied, ok, none},
		"LedgerService/ListBalances": {unknown, denied, ok, ok, ok, none},
		"LedgerService/BookPayout":   {unknown, denied, denied, denied, early, none},
		"LedgerService/ListPayouts":  {unknown, denied, denied, denied, ok, none},

		// A caller who is let through learns that this cluster has only play money, or no money to move.
		"LedgerService/PausePayouts":       {unknown, denied, denied, denied, early, none},
		"LedgerService/AssignDeposits":     {unknown, denied, denied, denied, early, none},
		"LedgerService/RefuseWithdrawal":   {unknown, denied, denied, denied, early, none},
		"LedgerService/ReplacePayout":      {unknown, denied, denied, denied, early, none},
		"LedgerService/ReverseTransaction": {unknown, denied, denied, denied, early, none},
		"LedgerService/CoverShortfall":     {unknown, denied, denied, denied, early, none},
		"WalletService/GetWallet":          {unknown, denied, ok, ok, ok, none},
		"WalletService/ListEntries":        {unknown, denied, ok, ok, ok, none},
		"WalletService/Withdraw": {
			unknown, denied, denied, denied, early,
			always(&assayv1.WithdrawRequest{
				Operator: true, Address: someAddress, HowMuch: &assayv1.WithdrawRequest_All{All: true},
			}),
		},
		"WalletService/CancelWithdrawal": {
			unknown, denied, denied, denied, early, always(&assayv1.CancelWithdrawalRequest{Operator: true}),
		},
		"EarningsService/GetEarnings":      {unknown, ok, denied, denied, denied, none},
		"EarningsService/ListEarnings":     {unknown, ok, denied, denied, denied, none},
		"EarningsService/GetStakeAddress":  {unknown, early, denied, denied, denied, none},
		"EarningsService/RevokeWatchCodes": {unknown, ok, denied, denied, denied, none},
		"EarningsService/Unstake": {
			unknown, early, denied, denied, denied,
			always(&assayv1.UnstakeRequest{HowMuch: &assayv1.UnstakeRequest_All{All: true}}),
		},
		"EarningsService/SetPayoutAddress": {
			unknown, ok, denied, denied, denied, always(&assayv1.SetPayoutAddressRequest{Address: someAddress}),
		},
	}
}

// served returns the names of the RPCs that a coordinator lists through gRPC's reflection.
func served(t *testing.T, conn *grpc.ClientConn) (methods []string) {
	stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	jobtest.Check(t, err)
	jobtest.Check(t,
		stream.Send(&reflectionpb.ServerReflectionRequest{
			MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{},
		}))
	reply, err := stream.Recv()
	jobtest.Check(t, err)
	for _, service := range reply.GetListServicesResponse().GetService() {
		d, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))
		jobtest.Check(t, err)
		for i, all := 0, d.(protoreflect.ServiceDescriptor).Methods(); i < all.Len(); i++ {
			methods = append(methods, fmt.Sprintf("/%s/%s", service.GetName(), all.Get(i).Name()))
		}
	}
	return methods
}

// callAny calls an RPC by name, whether unary or streaming, and returns its first reply.
func callAny(ctx context.Context, conn *grpc.ClientConn, method string, request proto.Message) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return nil, err
	}
	if method != assayv1.WorkService_Work_FullMethodName { // there the coordinator speaks first
		_, _ = stream.SendMsg(request), stream.CloseSend() // a refusal shows in the reply
	}
	reply := new(opaque)
	err = stream.RecvMsg(reply)
	return reply.ProtoReflect().GetUnknown(), err
}

func newBelongings(t *testing.T) *belongings {
	c := newSecuredCluster(t, 3, func(c *Config) { c.Limits.AccountJobs = 100 })
	b := &belongings{cluster: c, alice: c.account("alice")}
	var err error
	b.job, err = c.submitBy(b.alice.Cluster, small(t, "rounds: 12"))
	jobtest.Check(t, err)
	cheat := c.attackers(1, "bit_flip")[0]
	cheat.refused("banned")
	honest := c.worker(peer.Honest)
	b.job.succeed(cheat)
	honest.stop()
	file := b.job.Model.ONNX(b.job.Initial().Weights)
	b.cheat, b.data, b.model = cheat.id, b.job.Data.Hash().String(), blob.Sum(file).String()
	jobtest.Check(t, client.PutBlobs(t.Context(), c.dialAs(0, b.alice.credentials), []blob.Hash{blob.Sum(file)},
		func(blob.Hash) ([]byte, error) { return file, nil }))
	return b
}

func TestEveryCallAsEveryCaller(t *testing.T) {
	b := newBelongings(t)
	rules := map[string]accessRule{}
	for name, rule := range b.accessRules() {
		if !strings.HasPrefix(name, "/") {
			name = "/assay.v1." + name
		}
		rules[name] = rule
	}
	methods := slices.Sorted(slices.Values(served(t, b.dial(0))))
	if listed := slices.Sorted(maps.Keys(rules)); !slices.Equal(methods, listed) {
		t.Fatalf("every call needs a row in accessRules\nserved %v\nlisted %v", methods, listed)
	}

	worker := b.newKey().registered()
	callers := []client.Credentials{
		b.nobody(), b.keyCredentials(worker.Key), b.account("bob").credentials, b.alice.credentials, b.admin,
	}
	names := []string{"nobody", "a worker", "another owner", "the owner", "an admin"}
	private := []string{"alice", b.job.id, b.data, b.model, b.alice.credentials.Token.ID}
	leader := slices.Index(b.addrs, b.status().GetLeader())
	for _, through := range []int{leader, (leader + 1) % 3} {
		for i, credentials := range callers {
			conn := b.dialAs(through, credentials)
			for _, method := range methods {
				rule := rules[method]
				reply, err := callAny(t.Context(), conn, method, rule.request())
				want := []codes.Code{rule.nobody, rule.worker, rule.otherOwner, rule.owner, rule.admin}[i]
				if status.Code(err) != want {
					t.Errorf("%s by %s through %d: got %v, want %v", method, names[i], through, err, want)
				}
				for _, text := range private {
					if i < 3 && bytes.Contains(reply, []byte(text)) {
						t.Errorf("%s shows %s to %s", method, text, names[i])
					}
				}
			}
		}
	}
}

func TestACallerCannotPassForAnother(t *testing.T) {
	c := newSecuredCluster(t, 1)
	worker := c.newKey().registered()
	claims := metadata.AppendToOutgoingContext(t.Context(), protocol.KeyHeader, fmt.Sprintf("%x", worker.Public()),
		"assay-forwarded-for", "10.0.0.0/24")
	_, err := callAny(claims, c.dialAs(0, c.nobody()), assayv1.WorkService_Work_FullMethodName, nil)
	wantStatus(t, err, unknown, "this call needs a worker's or verifier's key")

	_, err = callAny(t.Context(), c.newKey().conn, assayv1.WorkService_Work_FullMethodName, nil)
	wantStatus(t, err, unknown, "this key is not registered")
	wantStatus(t, worker.work(func(h *assayv1.WorkRequest_Hello) { h.Role = assayv1.Role_ROLE_VERIFIER }).ending(),
		early, "this key is registered for another role")
	wantStatus(t, worker.work(func(h *assayv1.WorkRequest_Hello) { h.PublicKey = identity.NewKey().Public() }).ending(),
		denied, "hello.public_key: ")
	_, err = healthpb.NewHealthClient(c.dialAs(0, client.Credentials{})).Check(t.Context(),
		&healthpb.HealthCheckRequest{})
	if status.Code(err) != codes.Unavailable {
		t.Errorf("in plaintext: %v", err)
	}
}

func TestAWorkerGetsOnlyTheBlobsOfItsJobs(t *testing.T) {
	c := newSecuredCluster(t, 1)
	k := c.newKey().registered()
	p := k.work(unspoiled)
	mine := c.submit(small(t, "rounds: 3"))
	other := c.submit(jobtest.Load(t, "{"+digits+`, "min_workers": 2}`))
	p.firstResult(mine)
	_, err := client.GetBlob(t.Context(), k.conn, mine.Data.Hash(), mine.id)
	jobtest.Check(t, err)
	for _, id := range []string{mine.id, other.id, ""} {
		_, err = client.GetBlob(t.Context(), k.conn, other.Data.Hash(), id)
		wantStatus(t, err, hidden, other.Data.Hash().String()+" is no input")
	}
	mine.cancel()
	_, err = client.GetBlob(t.Context(), k.conn, mine.Data.Hash(), mine.id)
	wantStatus(t, err, hidden, "")
}
