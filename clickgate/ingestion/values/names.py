"""Says what a column's name suggests. A column's values always count for more than its name."""

import re
from collections.abc import Iterable


def _any(words: str, where: str = "(^|_)({})(_|$)") -> str:
    return where.format("|".join(words.split()))


def _plural(words: str) -> str:
    """Require the plural. Among other words only that is a count: `impression_rank` is none."""
    return words.replace("s?", "s")


# Whole names, the likeliest first.
LABELS = "click clicked is_click is_clicked isclick clk label target y"
TIMES = """time timestamp event_time impression_time time_ms ts datetime
    (shown|served|displayed|impression|event)_(at|ts|timestamp)"""
DATES = "date day datum fecha d[ií]a jour дата день 日 日付 日期 날짜"
ROW_IDS = "impression_id imp_id event_id log_id uuid id request_id bid_id"
WEIGHTS = "sample_weight weight importance"
USERS = "user_id userid uid user member_id visitor_id customer_id cookie_id"
ITEMS = """item_id itemid item ad_id adid ad creative_id video_id product_id sku article_id news_id content_id
    post_id movie_id listing_id offer_id"""
POSITIONS = "position pos (slot|ad|item|show|display|list|rank)_pos(ition)?"
_CLICK = """clicks? clks? taps swipes swipe_ups klicks? klikken kliknięcia clics? cliques? клики クリック数?
    点击(量|数|次数)? 點擊(次數)? 클릭_?수"""
_IMPRESSION = """impressions? imprs? imps? impressionen impresiones impress[õo]es impressioni vertoningen
    wyświetlenia показы 表示回数 インプレッション数? (展示|展现|曝光)(量|数|次数)? 曝光次數 노출_?수"""
_VIEW = "views? shows? displays? exposures? pv weergaven"
_COUNT_OF = "(n_|num_|total_|ad_|metrics_)?({})(_count|_cnt|_num)?"
# A platform may put its own words around the name, as in `Column.AD_SERVER_CLICKS` and `Clicks (all)`.
_AROUND = r"(\w+_)?({})(_\w+)?"
CLICKS = [_any(_CLICK, _COUNT_OF), "(inline_)?link_clicks?", _any(_plural(_CLICK), _AROUND)]
IMPRESSIONS = [_any(_IMPRESSION, _COUNT_OF), _any(_plural(_IMPRESSION), _AROUND), _any(_VIEW, _COUNT_OF)]

# Patterns of words in a name.
_LAST = "(^|_)({})$"
EVENT = "^(event|action|behaviou?r|interaction)(_name|_type)?$|^rating$"
ATTRIBUTE = _any("is has in mobile desktop active new weekend holiday premium gender sex male female flag")
TIME = _any("time timestamp ts date datetime day hour at dt epoch when")
OTHER_TIME = _any(r"""sign_?up signed regist\w+ birth\w* dob join\w* upload\w* publish\w* release\w* expir\w+
    launch\w* last first modified account member since user_created item_created
    insert\w* load\w* ingest\w* etl processed import(ed)? export\w* extract\w* updated synced fetched
    ends? stop until""")
LIST = _any("tags? ids categories cats genres topics keywords interests segments list seq", "({})$")
_THING = _any(
    """id uid userid itemid adid sku user item ad app channel site campaign advertiser publisher
    creative author product ip device country city region""",
    _LAST,
)
CODE = _any("ids? uid userid itemid adid key code type category cat zip postcode hash sku channel os", _LAST)
QUANTITY = _any("""count cnt num n total sum avg mean price cost bid amount age days hours minutes seconds
    secs ms duration length width height size depth score rate ratio value clicks views impressions per""")
_BREAKDOWN = _any(
    "hour (hour|time)_of_(the_)?day day_of_(the_)?(week|month) weekday week month quarter year version", _LAST
)
_SETTING = _any("bid budget price floor age width height size gebot enchère puja lance", _LAST)
_LIMIT = _any("^is ^has max ^target ^past ^prev ^previous ^prior")
_RATIO = _any("avg average mean sum total per by lost spent used rate share of_budget")
SUMMED = f"{_RATIO}|{_any('lifetime remaining winning clearing')}"
AT_EXPORT = _any("status delivery ranking results?_(type|indicator)", _LAST)
"""A report gives these as they are when it is exported: an ad may have been paused for its low click rate."""
PREDICTION = _any("pctr probability prediction predicted")
_OUTCOME = _any("""clicks? clicked ^isclick$ ^clk$ ^target$ conversions? converted convert attributed bought
    purchased? ordered installed liked? follow(ed)? comment(ed)? forward shared? hate dwell stay watched
    playtime watchtime revenue label outcome reward long_view profile_enter add(ed)?_to_cart
    (play|watch|view|read)_(time|duration|ratio)""")
_RESPONSE = _any("response responded tap(ped)? open(ed)? install engaged buy sold subscribed accepted fraud")
EARLIER = _any(r"past prev previous prior last recent hist history historical seq sequence \w+ed")
"""A list of this name may hold what came before the row, as `hist_items` and `viewed` do."""
_HISTORY = _any(r"""past prev previous prior last recent hist history historical avg mean total num count cnt
    rate user item \d+[dhw] seq sequence list ids""")
_NO_COUNT = f"{_HISTORY}|{_any('per share id time unique cost value type')}"


def spelled(name: str) -> str:
    """A name in snake case: `userId`, `User ID`, `user.id` and RecBole's `user_id:token` are user_id."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r":(token|float)(_seq)?$", "", name))
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def has(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, spelled(name)))


def among(names: Iterable[str], usual: str) -> list[str]:
    """Those of `names` that are spelled like one of `usual`, in the order of `usual`."""
    spellings = {name: spelled(name) for name in names}
    return [name for one in usual.split() for name in spellings if re.fullmatch(one, spellings[name])]


def suggests_id(name: str) -> bool:
    is_thing = has(name, _THING) and not has(name, QUANTITY)
    return is_thing or has(name, "^id_|_id$") or name.endswith(":token")


def likeliest_counts(names: Iterable[str], patterns: list[str]) -> list[list[str]]:
    """For each of `patterns`, such as CLICKS, the names that fit it and no earlier one."""
    left, found = list(names), []
    for pattern in patterns:
        fitting = among(left, pattern)
        found.append([n for n in fitting if among([n], _any(r"[^_]+", _COUNT_OF)) or not has(n, _NO_COUNT)])
        left = [name for name in left if name not in fitting]
    return found


def suggests_dimension(name: str) -> bool:
    """Whether a report's lines may be divided by a column of this name, even if it holds numbers."""
    is_named = suggests_id(name) or has(name, f"{CODE}|{_BREAKDOWN}") or among([name], f"{TIMES} {DATES}")
    return bool(is_named) and not has(name, _RATIO)


def suggests_setting(name: str) -> bool:
    """Whether it names what was set before the impressions, as `Max. CPC` does and `Avg. CPC` does not."""
    return has(name, f"{_SETTING}|{_LIMIT}") and not has(name, SUMMED)


def suggests_outcome(name: str) -> bool:
    """Whether it names what the impression led to, as `is_like` does and `past_clicks` does not."""
    return (has(name, _OUTCOME) and not has(name, _HISTORY)) or bool(
        among([name], _any("conversions?", _COUNT_OF))
    )


def suggests_label(name: str) -> bool:
    return (suggests_outcome(name) or has(name, f"{_RESPONSE}|^y$")) and not has(name, "conversions")
