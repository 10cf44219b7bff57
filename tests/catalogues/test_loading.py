import numpy as np
import pytest
from PIL import ImageDraw

from helpers.catalogue_files import draw_disc, mount_above_plate, mount_on_board, read_marker, write_catalogue
from helpers.saved_models import load_model
from mlf_kelm_jax import catalogues, drawings
from mlf_kelm_jax.errors import InputError
from mlf_kelm_jax.recognizer import Alternative, ClassMetadata


@pytest.fixture
def load_catalogue(tmp_path):
    return lambda images, table=None, **options: catalogues.load(write_catalogue(tmp_path, images, table), **options)


def get_metadata(catalogue):
    return dict(zip(catalogue.drawings.class_names, catalogue.class_metadata, strict=True))


def get_images(catalogue, name):
    return catalogue.drawings.images[catalogue.drawings.labels == catalogue.drawings.class_names.index(name)]


def test_load_leaves_distinct_plain_drawings_unchanged(load_catalogue, tmp_path):
    marked_disc = draw_disc()
    ImageDraw.Draw(marked_disc).rectangle((20, 20, 21, 22), "black")
    catalogue = load_catalogue({"a": draw_disc(), "b": marked_disc})
    np.testing.assert_equal(tuple(catalogue.drawings), tuple(drawings.load(tmp_path)))
    assert catalogue[1:] == ((ClassMetadata(), ClassMetadata()), None, ())


def test_load_reports_identical_drawings_as_plainest_sign(load_catalogue):
    catalogue = load_catalogue({"A1+M1": draw_disc(), "B3": draw_disc(), "B1": draw_disc(), "C1": draw_disc("green")})
    assert get_metadata(catalogue) == {
        "B1": ClassMetadata(alternatives=(Alternative(None, "B3"), Alternative(None, "A1+M1"))),
        "C1": ClassMetadata(),
    }
    assert catalogue.notes == ("B3, A1+M1 and B1 look the same, so they are reported as B1.",)


def test_load_prefers_known_class_among_identical_drawings(load_catalogue):
    catalogue = load_catalogue({"B1": draw_disc(), "B3": draw_disc()}, "code,name\nB1,x\nB3,y", known_names=["b03"])
    assert get_metadata(catalogue) == {"b03": ClassMetadata("B3", (Alternative("B1", "x"),))}


def test_load_moves_drawing_to_its_same_as(load_catalogue):
    catalogue = load_catalogue({"A1": draw_disc(), "B1": draw_disc("green")}, "code,same_as\nA1,B1\nB1,")
    assert get_metadata(catalogue) == {"B1": ClassMetadata("B1", (Alternative("A1", "A1"),))}
    assert len(get_images(catalogue, "B1")) == 2


@pytest.mark.parametrize("mount", [mount_on_board, mount_above_plate, lambda sign: mount_above_plate(sign, gap=4)])
def test_load_adds_bare_sign_unless_it_is_another_class(mount, load_catalogue):
    catalogue = load_catalogue({"mounted": mount(draw_disc()), "other": draw_disc("green")})
    _, bare_sign = get_images(catalogue, "mounted")
    is_opaque = bare_sign[..., 3] > 127
    assert np.mean(is_opaque != (np.asarray(draw_disc())[..., 3] > 0)) < 0.06
    assert catalogue.notes == ("Also fitted without the plate or the board: mounted.",)
    assert len(get_images(load_catalogue({"plain": draw_disc()}), "mounted")) == 1


def test_load_keeps_board_with_text_whole(load_catalogue):
    board = mount_on_board(draw_disc().resize((50, 50)), "white")
    ImageDraw.Draw(board).rectangle((20, 66, 60, 72), "black")
    assert len(load_catalogue({"zone": board}).drawings.images) == 1


def test_load_gives_bare_number_to_plain_sign_with_another_number(load_catalogue):
    catalogue = load_catalogue({"zone": mount_on_board(draw_disc(number=30)), "limit": draw_disc(number=120)})
    assert (get_images(catalogue, "zone")[:, 3, 3, 3] == 255).all()


def test_load_makes_one_drawn_number_stand_for_any(load_catalogue):
    catalogue = load_catalogue({"a": draw_disc(number=50)}, "file,code,name\na,B14[50],Limit")
    assert get_metadata(catalogue) == {"Limit": ClassMetadata("B14", shows_number=True)}
    assert set(map(read_marker, get_images(catalogue, "Limit"))) == set(range(10, 130, 10))


@pytest.mark.parametrize(
    ("numbers_by_name", "expected_name"),
    [
        ({"Limit 50": 50}, "Limit"),
        ({"Limit 30": 30, "Limit 120": 120}, "Limit"),
        ({"00001": 30, "00002": 120}, "00001 with another number"),
    ],
)
def test_load_adds_class_for_numbers_that_no_class_states(numbers_by_name, expected_name, load_catalogue):
    catalogue = load_catalogue({name: draw_disc(number=number) for name, number in numbers_by_name.items()})
    assert get_metadata(catalogue) == {
        name: ClassMetadata(shows_number=True, value=number, value_group=0)
        for name, number in (numbers_by_name | {expected_name: None}).items()
    }
    variant_numbers = set(map(read_marker, get_images(catalogue, expected_name)))
    assert variant_numbers == set(range(10, 130, 10)) - set(numbers_by_name.values())


@pytest.mark.parametrize(
    ("last_drawing", "last_name"), [(draw_disc(number=120), "Fast"), (draw_disc("green"), "Limit")]
)
def test_load_takes_unread_number_from_series_of_codes(last_drawing, last_name, load_catalogue):
    images = {"274-30": draw_disc(number=30), "274-70": draw_disc(), "274-120": last_drawing}
    catalogue = load_catalogue(images, f"code,name\n274-30,Limit\n274-70,Limit\n274-120,{last_name}")
    actual = {item.code: item.value for item in catalogue.class_metadata}
    assert actual == {"274": None, "274-30": 30, "274-70": 70, "274-120": 120}
    assert 70 not in map(read_marker, get_images(catalogue, "Limit (274)"))


def test_load_groups_signs_whose_names_differ_only_in_number(load_catalogue):
    images = {"A": draw_disc("red", 30), "B": draw_disc("green", 120)}
    catalogue = load_catalogue(images, "code,name\nA,Weight 30 t\nB,Weight 120 t")
    assert get_metadata(catalogue)["Weight"] == ClassMetadata(shows_number=True, value_group=0)
    assert [item.value_group for item in catalogue.class_metadata] == [0, 0, 0]


def test_load_draws_no_other_numbers_beside_class_without_drawing(load_catalogue):
    catalogue = load_catalogue({"Limit 50": draw_disc(number=50)}, known_names=["Limit 30"])
    assert (catalogue.drawings.class_names, len(catalogue.drawings.images)) == (("Limit 50",), 1)


def test_attach_metadata_keeps_existing_metadata_and_separates_groups(load_catalogue):
    model = load_model(4)._replace(class_names=("first", "Limit 30", "third"))
    catalogue = load_catalogue({"Limit 30": draw_disc(number=30), "third": draw_disc("green")}, known_names=["first"])
    expected = (model.class_metadata[0], ClassMetadata(None, (), True, 30, 1), model.class_metadata[2])
    assert catalogues.attach_metadata(model, catalogue).class_metadata == expected
    with pytest.raises(InputError, match="has the class 'Limit 30', which model lacks"):
        catalogues.attach_metadata(load_model(4), catalogue)
