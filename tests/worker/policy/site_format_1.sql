-- A dump of a site.db in format 1, for the rows of test_changes.OLD. Its secrets guard nothing.
BEGIN TRANSACTION;
CREATE TABLE audit (
    number INTEGER PRIMARY KEY, time TEXT NOT NULL, caller TEXT NOT NULL, analyst TEXT NOT NULL,
    job TEXT NOT NULL, operation TEXT NOT NULL, outcome TEXT NOT NULL, detail TEXT NOT NULL,
    hash TEXT NOT NULL);
INSERT INTO "audit" VALUES(1,'2027-01-05T19:47:16.153+00:00','','local','0c2715df10914886a2d203afdfc8b322','survey','released','[{"formula":"level ~ 1","where":"id < 20"}] row counts and level names of ''data'' (model 135cf69291dc26dc31ce)','1ab70e2209a755a6789f2f7df0beefbecd691eb15f45c7034084175e38c11752');
INSERT INTO "audit" VALUES(2,'2027-01-05T19:47:16.183+00:00','','local','0c2715df10914886a2d203afdfc8b322','moments','released','10 sums, not masked','593977b2a24fcb46d33320afb3f1a3854724ee3234d8d9534a2abb79e2947171');
INSERT INTO "audit" VALUES(3,'2027-01-05T19:47:16.186+00:00','','local','ce0d226c7ff64ec9a0a890896ec1d430','survey','released','[{"formula":"level ~ I(id == 3)"}] row counts and level names of ''data'' (model 576b40e64c5d35f5b3ec)','8e42cc9cb783dc492759a515dde7c4b712f458c8de357599c23489449a35ecc9');
INSERT INTO "audit" VALUES(4,'2027-01-05T19:47:16.188+00:00','','local','ce0d226c7ff64ec9a0a890896ec1d430','moments','refused','The rule ''small_cells'' refuses this model: id == 3 sets too few rows apart. Use wider groups. The steward can allow it with `sitefit worker approve 576b40e64c5d35f5b3ec`.','234a256ab81b8bdad633a3257421e52802f5baab2ef68de58339ab8902d7fd22');
INSERT INTO "audit" VALUES(5,'2027-01-05T19:47:16.189+00:00','steward','','','approve','approved','model 576b40e64c5d35f5b3ec, exempt from the rules: {"formula":"level ~ I(id == 3)"}','106aa2b51ea50881da60e7c50ea445afeb76ad1ad56a1cfefb4e13bf0cbd1e6b');
INSERT INTO "audit" VALUES(6,'2027-01-05T19:47:16.191+00:00','steward','','','approve','approved','waiver of the rule ''dominance'' for ''level'' of ''data''','01fbe07c8e5a3be488fa8df0757abaf4862668a22eed64df1cd92dc96be79ae3');
CREATE TABLE datasets (name TEXT PRIMARY KEY, columns TEXT NOT NULL);
INSERT INTO "datasets" VALUES('data','["id", "level"]');
CREATE TABLE models (
    id TEXT PRIMARY KEY, dataset TEXT NOT NULL, purpose TEXT NOT NULL, analyst TEXT NOT NULL,
    refused_by TEXT, reviewed INTEGER NOT NULL DEFAULT 0, exempt INTEGER NOT NULL DEFAULT 0);
INSERT INTO "models" VALUES('135cf69291dc26dc31ce','data','{"formula":"level ~ 1","where":"id < 20"}','local',NULL,0,0);
INSERT INTO "models" VALUES('576b40e64c5d35f5b3ec','data','{"formula":"level ~ I(id == 3)"}','local',NULL,1,1);
CREATE TABLE row_keys (
    dataset TEXT, piece INTEGER, keys BLOB NOT NULL, PRIMARY KEY (dataset, piece));
INSERT INTO "row_keys" VALUES('data',0,X'938B6CCDD7BCE3DE49A03824059F810DC9413F24CD1D17D9669473743263A748AA28EE0DE697A5553F319FF573FEF4F526559D8A4FAC3A376999E0DB0000FA7384A9AF976F19E89860ED484C01983A57F939FC34ADF4DA728049C74CBF4880C32162E1496D9B9E6F3E116DA9923EB7AD782947BF9452F8D33E7C4B1372F37EE7D39A88809F2555871FAD8250534456C373EE5C393FD3A244FF568296BEA5B755717669463D8F1E73139677045F0B53D0F7AAA9D7BBC527931545C590B19B4F2989597230A6ECEDC97FE7641AF0A7109B5ABB6E7916026400D86CF41EB1054B0ED892F443F4D57A5FD2966A44930BC4A4D8C9889B74D376FB70E4758ED45C8ECF1CB7B1E737D1C88528A4458E84B8A049A6AA1F56F2112F50412C7B740DB3EAA845C75E2E24AE2FB1403EA5190C5359C5E4AA9AC4480826E39CE7B0D6D08A0799');
CREATE TABLE row_sets (number INTEGER PRIMARY KEY, dataset TEXT NOT NULL, bits BLOB NOT NULL);
INSERT INTO "row_sets" VALUES(1,'data',X'7801FBFFFF030005EE02EF');
CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL);
INSERT INTO "secrets" VALUES('masking',X'CB206CC76EB771C370771F806323BAA76A16A89DE5D703C3EBD9B427D5DFA253');
CREATE TABLE waivers (dataset TEXT, rule TEXT, name TEXT, PRIMARY KEY (dataset, rule, name));
INSERT INTO "waivers" VALUES('data','dominance','level');
CREATE INDEX refusals ON audit (analyst, time) WHERE outcome = 'refused'
;
COMMIT;
PRAGMA user_version = 1;
