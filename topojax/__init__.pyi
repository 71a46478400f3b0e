import topojax_hardware as _hardware

from .analysis.analyzing import analyze as analyze
from .core.devices import alone as alone
from .core.devices import join_processes as join_processes
from .core.devices import together as together
from .core.progress import progress_bars as progress_bars
from .core.pytree import pytree as pytree
from .core.pytree import static as static
from .data.image_sets import ImageSet as ImageSet
from .data.image_sets import open_images as open_images
from .data.recording import Recording as Recording
from .data.responses import ReadOptions as ReadOptions
from .data.responses import read_responses as read_responses
from .data.responses import write_responses as write_responses
from .data.trial_logs import Columns as Columns
from .data.trial_logs import read_trials as read_trials
from .data.trials import Trials as Trials
from .generators.biggan import BigGAN as BigGAN
from .generators.embedded import save_generator as save_generator
from .generators.loading import load_generator as load_generator
from .generators.protocol import ClassConditional as ClassConditional
from .generators.protocol import Generator as Generator
from .generators.protocol import Prior as Prior
from .generators.protocol import render as render
from .generators.pytorch import TorchGenerator as TorchGenerator
from .generators.pytorch_classes import TorchClassGenerator as TorchClassGenerator
from .mapping.directions import latent_directions as latent_directions
from .mapping.electrodes import reliability as reliability
from .mapping.electrodes import spaced_set as spaced_set
from .mapping.placement import Placement as Placement
from .mapping.placement import place as place
from .mapping.pose import Pose as Pose
from .mapping.predictivity import predictivity as predictivity
from .maps.selectivity import patch_centre as patch_centre
from .maps.selectivity import selectivity as selectivity
from .models.files import load_classifier as load_classifier
from .models.files import load_model as load_model
from .models.files import load_resnet as load_resnet
from .models.files import save_model as save_model
from .models.reference import Reference as Reference
from .models.released import load_released as load_released
from .models.tdann import TDANN as TDANN
from .models.vgg import VGG16 as VGG16
from .models.vgg import load_vgg16 as load_vgg16
from .percepts import Decoder as Decoder
from .percepts import load_decoder as load_decoder
from .percepts import perceive as perceive
from .percepts.face_score import FaceScore as FaceScore
from .percepts.localiser import Localiser as Localiser
from .perturb.base import Offset as Offset
from .perturb.base import Perturbation as Perturbation
from .perturb.fields import Custom as Custom
from .perturb.fields import Electrical as Electrical
from .perturb.fields import Muscimol as Muscimol
from .perturb.fields import OptoExcitation as OptoExcitation
from .perturb.fields import OptoSuppression as OptoSuppression
from .planning.choosing import compare_models as compare_models
from .planning.experiment import Experiment as Experiment
from .planning.experiment import PlanOptions as PlanOptions
from .planning.planner import plan_experiment as plan_experiment
from .planning.plans import write_plan as write_plan
from .planning.stimuli import load_stimuli as load_stimuli
from .planning.stimuli import write_stimuli as write_stimuli
from .search.optimizing import optimize as optimize
from .search.refining import refine_sequences as refine_sequences
from .search.result import Result as Result
from .search.result import open_result as open_result
from .search.snapping import snap as snap
from .search.sweeping import sweep as sweep
from .sheet.geometry import Sheet as Sheet
from .sheet.loss import spatial_loss as spatial_loss
from .stats import slope_to_noise as slope_to_noise
from .stats import trials_for_power as trials_for_power
from .subject.animal import Subject as Subject
from .subject.animal import Traits as Traits
from .subject.files import load_subject as load_subject
from .subject.files import save_subject as save_subject
from .subject.rehearsal import rehearse as rehearse
from .tasks.identification import Identification as Identification
from .tasks.match_to_sample import MatchToSample as MatchToSample
from .tasks.readout import Readout as Readout
from .tasks.same_different import SameDifferent as SameDifferent
from .tasks.sequences import Sequences as Sequences
from .tasks.sequences import rank_sequences as rank_sequences
from .tasks.two_afc import TwoAFC as TwoAFC
from .training.config import TrainConfig as TrainConfig
from .training.generator.options import GeneratorOptions as GeneratorOptions
from .training.generator.run import train_generator as train_generator
from .training.layout import Layout as Layout
from .training.layout import lay_out as lay_out
from .training.layout import save_layout as save_layout
from .training.measuring import Maps as Maps
from .training.measuring import measure_maps as measure_maps
from .training.probe import linear_probe as linear_probe
from .training.training import train as train
from .validation.facephenes import score_facephenes as score_facephenes
from .validation.running import validate as validate

# lazy_loader takes no import from another package here, so `__init__.py` imports these itself.
__version__: str
ArrayMap = _hardware.ArrayMap
InputError = _hardware.InputError
LimitError = _hardware.LimitError
Limits = _hardware.Limits
Plan = _hardware.Plan
Rig = _hardware.Rig
load_array = _hardware.load_array
