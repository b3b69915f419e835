from tensor_map.process.caching import BoundedCache


def test_it_drops_what_was_used_longest_ago():
    cache = BoundedCache(budget=3)
    assert [cache.put(key, key.upper()) for key in "abc"] == [[], [], []]
    cache.get("a")
    assert cache.put("d", "D", cost=2) == ["B", "C"]
    assert (cache.values(), cache.get("b")) == (["A", "D"], None)


def test_it_keeps_the_last_value_whatever_it_costs_and_counts_a_key_once():
    cache = BoundedCache(budget=3)
    cache.put("huge", 1, cost=100)
    assert cache.get("huge") == 1
    for _ in range(10):
        cache.put("a", 2)
        cache.put("b", 3, cost=2)
    assert cache.values() == [2, 3]
