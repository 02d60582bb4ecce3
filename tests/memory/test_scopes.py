from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Source
from hermes_gateway.memory.scopes import OWNER, MemoryScopes
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store.database import Database
from hermes_gateway.store.known_ids import KnownIds
from hermes_gateway.system.health import Faults


async def test_an_owner_written_with_a_capital_and_a_space_has_the_owners_memory(tmp_path):
    home = Home(tmp_path)
    settings = load_settings(home, config_text='roles: {owner: {users: ["Telegram: 7"]}}')
    database = Database(home.database, Faults())
    scopes = MemoryScopes(LiveSettings(settings), database, KnownIds(database))
    scopes.configure()
    assert scopes.of(Source("telegram", "7", "7"), "key") == OWNER
    assert scopes.of(Source("telegram", "8", "8"), "key") == "telegram:8"
    await database.close()
