package gate

import (
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	oldreflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An audience is a set of kinds of caller, such as those that may make one call. Within its audience, each handler
// still keeps a caller to what belongs to that caller.
type audience uint8

const (
	strangers    audience = 1 << iota // callers with neither a token nor a key
	newKeys                           // callers with a key that has not registered
	peers                             // callers with a registered key
	bannedKeys                        // callers with a banned key
	owners                            // callers with the token of an ordinary account
	admins                            // callers with an admin's token
	coordinators                      // coordinators that call for themselves, and are not forwarding

	accounts = owners | admins
	keys     = newKeys | peers
	anyone   = strangers | keys | bannedKeys | accounts | coordinators
)

// These costs are how much of its caller's rate one call uses.
const (
	moveCost  = 1  // moving one blob is cheap, since a dataset has thousands
	readCost  = 20 // the unit of Limits.CallsPerSecond
	writeCost = 100
)

// A rule says who may call one gRPC method, and how much of the caller's rate each call uses.
type rule struct {
	audience audience
	cost     int
}

// rules has the rule of every gRPC method. A method that is missing here is refused to everyone.
var rules = map[string]rule{
	healthpb.Health_Check_FullMethodName:                                 {anyone, readCost},
	healthpb.Health_List_FullMethodName:                                  {anyone, readCost},
	healthpb.Health_Watch_FullMethodName:                                 {anyone, readCost},
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:    {anyone, readCost},
	oldreflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName: {anyone, readCost},

	replicapb.ReplicaService_HoldBlobs_FullMethodName: {coordinators, moveCost},
	replicapb.ReplicaService_CheckBook_FullMethodName: {coordinators, moveCost},
	replicapb.ReplicaService_Describe_FullMethodName:  {coordinators, moveCost},
	replicapb.ReplicaService_ReadBlob_FullMethodName:  {coordinators, moveCost},

	assayv1.ClusterService_FindLeader_FullMethodName:      {anyone, readCost},
	assayv1.ClusterService_GetCluster_FullMethodName:      {accounts, readCost},
	assayv1.ClusterService_GetEvidence_FullMethodName:     {accounts, readCost},
	assayv1.ClusterService_GetPeerEarnings_FullMethodName: {admins, readCost},
	assayv1.ClusterService_PardonPeer_FullMethodName:      {admins, writeCost},
	assayv1.ClusterService_BanPeer_FullMethodName:         {admins, writeCost},
	assayv1.ClusterService_UnbanPeer_FullMethodName:       {admins, writeCost},
	assayv1.ClusterService_DrainPeer_FullMethodName:       {admins, writeCost},

	assayv1.OperatorService_AddCoordinator_FullMethodName:    {admins, writeCost},
	assayv1.OperatorService_RemoveCoordinator_FullMethodName: {admins, writeCost},
	assayv1.OperatorService_HandOver_FullMethodName:          {admins, writeCost},
	assayv1.OperatorService_TakeBucket_FullMethodName:        {admins, writeCost},
	assayv1.OperatorService_NoteBackup_FullMethodName:        {admins, writeCost},
	assayv1.OperatorService_BackUp_FullMethodName:            {admins, writeCost},

	// The handler of CreateAccount demands an invitation from every caller but an admin.
	assayv1.AccountService_CreateAccount_FullMethodName:    {strangers | accounts, writeCost},
	assayv1.AccountService_GetAccount_FullMethodName:       {accounts, readCost},
	assayv1.AccountService_ListAccounts_FullMethodName:     {admins, readCost},
	assayv1.AccountService_CreateToken_FullMethodName:      {accounts, writeCost},
	assayv1.AccountService_ListTokens_FullMethodName:       {accounts, readCost},
	assayv1.AccountService_RevokeToken_FullMethodName:      {accounts, writeCost},
	assayv1.AccountService_RecognizeToken_FullMethodName:   {anyone, readCost},
	assayv1.AccountService_CreateInvitation_FullMethodName: {admins, writeCost},
	assayv1.AccountService_ListInvitations_FullMethodName:  {admins, readCost},
	assayv1.AccountService_RevokeInvitation_FullMethodName: {admins, writeCost},

	// The handler of GetMachines shows only the peers whose watch codes the request has.
	assayv1.MachineService_GetMachines_FullMethodName: {anyone, writeCost},
	assayv1.MarketService_GetMarket_FullMethodName:    {anyone, readCost},

	assayv1.TermsService_GetTerms_FullMethodName: {accounts, readCost},
	assayv1.TermsService_SetTerms_FullMethodName: {admins, writeCost},

	assayv1.RegistrationService_GetChallenge_FullMethodName: {keys, readCost},
	assayv1.RegistrationService_Register_FullMethodName:     {keys, writeCost},
	assayv1.WorkService_Work_FullMethodName:                 {peers, writeCost},

	assayv1.BlobService_FindMissingBlobs_FullMethodName: {accounts, writeCost}, // reads thousands of blobs
	assayv1.BlobService_PutBlob_FullMethodName:          {accounts, moveCost},
	assayv1.BlobService_GetBlob_FullMethodName:          {accounts | peers, moveCost},

	assayv1.DatasetService_AddDataset_FullMethodName:    {accounts, writeCost},
	assayv1.DatasetService_ListDatasets_FullMethodName:  {accounts, readCost},
	assayv1.DatasetService_RemoveDataset_FullMethodName: {accounts, writeCost},
	assayv1.ModelService_AddModel_FullMethodName:        {accounts, writeCost},
	assayv1.ModelService_ListModels_FullMethodName:      {accounts, readCost},
	assayv1.ModelService_RemoveModel_FullMethodName:     {accounts, writeCost},

	assayv1.JobService_SubmitJob_FullMethodName:     {accounts, writeCost},
	assayv1.JobService_QuoteJob_FullMethodName:      {accounts, writeCost},
	assayv1.JobService_TopUpJob_FullMethodName:      {accounts, writeCost},
	assayv1.JobService_GetJob_FullMethodName:        {accounts, readCost},
	assayv1.JobService_ListJobs_FullMethodName:      {accounts, readCost},
	assayv1.JobService_WatchJob_FullMethodName:      {accounts, readCost},
	assayv1.JobService_GetJobHistory_FullMethodName: {accounts, writeCost}, // reads thousands of records
	assayv1.JobService_ListRounds_FullMethodName:    {accounts, writeCost}, // reads thousands of records
	assayv1.JobService_CancelJob_FullMethodName:     {accounts, writeCost},
	assayv1.JobService_RemoveJob_FullMethodName:     {accounts, writeCost},
	assayv1.JobService_DownloadModel_FullMethodName: {accounts, writeCost},

	assayv1.LedgerService_CheckLedger_FullMethodName:  {admins, writeCost},
	assayv1.LedgerService_ListBalances_FullMethodName: {accounts, readCost},
	assayv1.LedgerService_ListPayouts_FullMethodName:  {admins, readCost},
	assayv1.LedgerService_BookPayout_FullMethodName:   {admins, writeCost},
	assayv1.LedgerService_PausePayouts_FullMethodName: {admins, writeCost},

	assayv1.LedgerService_AssignDeposits_FullMethodName:     {admins, writeCost},
	assayv1.LedgerService_RefuseWithdrawal_FullMethodName:   {admins, writeCost},
	assayv1.LedgerService_ReplacePayout_FullMethodName:      {admins, writeCost},
	assayv1.LedgerService_ReverseTransaction_FullMethodName: {admins, writeCost},
	assayv1.LedgerService_CoverShortfall_FullMethodName:     {admins, writeCost},

	assayv1.WalletService_GetWallet_FullMethodName:        {accounts, readCost},
	assayv1.WalletService_Withdraw_FullMethodName:         {accounts, writeCost},
	assayv1.WalletService_CancelWithdrawal_FullMethodName: {accounts, writeCost},
	assayv1.WalletService_ListEntries_FullMethodName:      {accounts, readCost},

	// A banned peer can still reach its money, since a ban takes nothing that has vested.
	assayv1.EarningsService_GetEarnings_FullMethodName:      {peers | bannedKeys, readCost},
	assayv1.EarningsService_ListEarnings_FullMethodName:     {peers | bannedKeys, readCost},
	assayv1.EarningsService_GetStakeAddress_FullMethodName:  {peers, writeCost},
	assayv1.EarningsService_Unstake_FullMethodName:          {peers | bannedKeys, writeCost},
	assayv1.EarningsService_RevokeWatchCodes_FullMethodName: {peers | bannedKeys, writeCost},
	assayv1.EarningsService_SetPayoutAddress_FullMethodName: {peers | bannedKeys, writeCost},
}
